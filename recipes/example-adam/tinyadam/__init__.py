"""One AdamW step in CUDA. `library.tinyadam_step` is described in adam.cu."""

import ctypes
import os

library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libtinyadam.so"))
library.tinyadam_step.argtypes = [*[ctypes.c_void_p] * 4, ctypes.c_int64, ctypes.c_int, *[ctypes.c_float] * 5]
