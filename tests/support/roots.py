"""Real Debian systems, made by debootstrap from the mirror in apt's settings and kept in cudaenv's cache."""

import os
import subprocess
from pathlib import Path

from cudaenv.system import cache_entries, dirs
from tests.support.user import User

CHECKOUT = Path(__file__).parents[2]
PACKAGES = "g++,make,python3-dev,python3-venv,ca-certificates"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
# The mounts belong to a namespace of their own, and end with the command.
ENTER = """
root=$1 folder=$2; shift 2
while [ "$1" != -- ]; do mkdir -p "$root$1" && mount --rbind "$1" "$root$1" || exit; shift; done
cp /etc/hosts /etc/resolv.conf "$root/etc/"
shift; exec chroot "$root" /usr/bin/env -C "$folder" PATH=/usr/bin:/bin "$@"
"""


def mirror():
    listing = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    return subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split()[0]


def make(suite):
    with cache_entries.lock(f"tools-root-{suite}", suite):
        entry = cache_entries.find(f"tools/root-{suite}", lambda folder: (folder / "ready").exists())
        if entry is None:
            entry = cache_entries.claim_empty(f"tools/root-{suite}")
            options = ["--variant=minbase", f"--include={PACKAGES}", f"--keyring={KEYRING}"]
            # Every suite has the same script, and an older debootstrap knows it only by older names.
            subprocess.run(["debootstrap", *options, suite, entry / "root", mirror(), "sid"], check=True)
            (entry / "ready").touch()
    return entry / "root"


class UserInRoot(User):
    """A user of that system. The folder has to lie in the cache, since hard links cannot cross mounts."""

    def __init__(self, root, folder, env):
        super().__init__(folder, {**env, "PIP_FIND_LINKS": "", "HOME": str(folder)})
        shared = ["/proc", "/dev", "/etc/ssl/certs", dirs.cache_dir().parent, CHECKOUT]
        self.enter = ["unshare", "--mount", "sh", "-c", ENTER, "sh", root, folder, *shared, "--"]

    def run(self, *command, **options):
        return super().run(*self.enter, *command, **options)


def can_enter():
    return os.geteuid() == 0 and subprocess.run(["unshare", "--mount", "true"]).returncode == 0
