"""Writes the C++ file that holds the page: embed.py OUTPUT page.html page.css SCRIPT..."""

import sys
from pathlib import Path


def main() -> None:
    output, page, style, *scripts = map(Path, sys.argv[1:])
    script = b"\n".join(path.read_bytes() for path in scripts)
    if b"</script" in script.lower() or b"<!--" in script:
        sys.exit("the page's scripts are inlined, so they must hold neither '</script' nor '<!--'")
    text = page.read_bytes().replace(b"{{style}}", style.read_bytes()).replace(b"{{script}}", script)
    rows = ("".join(f"\\{byte:03o}" for byte in text[start : start + 64]) for start in range(0, len(text), 64))
    literal = "\n".join(f'"{row}"' for row in rows)
    output.write_text(
        '#include "reporting/render/html/page.h"\n'
        f"std::string_view memtrace::PageTemplate() {{ return {{\n{literal},\n{len(text)}}}; }}\n"
    )


if __name__ == "__main__":
    main()
