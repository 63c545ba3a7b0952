"""`cudaenv cache`"""

from __future__ import annotations

from argparse import Namespace

from cudaenv.cli.output import Output, columns
from cudaenv.manage import cache
from cudaenv.system import dirs
from cudaenv.system.files import human_size


def main(arguments: Namespace, output: Output) -> int:
    if arguments.action == "info":
        parts = cache.usage()
        total, shared = sum(part.size for part in parts.values()), sum(part.shared for part in parts.values())
        rows = [(f"  {name}", human_size(part.size)) for name, part in parts.items() if part.size]
        document = {
            "path": str(dirs.cache_dir()),
            "bytes": total,
            "shared_bytes": shared,
            "parts": {name: part.size for name, part in parts.items()},
        }
        summary = f"{human_size(total)} in all, of which {human_size(shared)} is shared with prefixes by hard links"
        output.answer(document, str(dirs.cache_dir()), *columns([*rows]), summary)
    elif arguments.action == "verify":
        count, damaged = cache.verify(drop=not arguments.dry_run)
        advice = ["Prefixes share those files: run `cudaenv sync` in each that uses them."] if damaged else []
        lines = [f"damaged{'' if arguments.dry_run else ', dropped'}: {name}" for name in damaged]
        output.answer(
            {"checked": count, "damaged": damaged},
            *lines,
            f"{count - len(damaged)} of {count} packages are whole",
            *advice,
        )
        return 1 if damaged else 0
    else:
        removed, freed = cache.prune(arguments.dry_run)
        text = f"{'Would free' if arguments.dry_run else 'Freed'} {human_size(freed)}"
        lines = [f"{'would remove' if arguments.dry_run else 'removed'} {name}" for name in removed]
        output.answer({"removed": removed, "freed_bytes": freed, "dry_run": arguments.dry_run}, *lines, text)
    return 0
