#!/bin/sh
# Create .venv with the Python that .python-version names. $PYTHON, if set, is the only one tried.
set -eu
version=$(cat .python-version)

has_version() {
    "$1" -c "import sys; sys.exit('%d.%d' % sys.version_info[:2] != '$version')" 2>/dev/null
}

find_python() {
    if [ -n "${PYTHON:-}" ]; then
        has_version "$PYTHON" && echo "$PYTHON"
        return
    fi
    for name in "python$version" python3 python; do
        # Every match on PATH, since the first can be a version manager's inactive shim.
        IFS=:
        for directory in $PATH; do
            has_version "$directory/$name" && echo "$directory/$name" && return
        done
    done
    command -v uv >/dev/null || return
    uv python find --system "$version" 2>/dev/null ||
        { uv python install --quiet "$version" >&2 && uv python find --system "$version"; }
}

if has_version .venv/bin/python && [ -x .venv/bin/pip ]; then
    exit
fi
if ! python=$(find_python); then
    echo "reprocess needs Python $version${PYTHON:+, and $PYTHON is not that}: install python$version or uv, or set PYTHON=/path/to/python$version" >&2
    exit 1
fi
"$python" -m venv --clear .venv
