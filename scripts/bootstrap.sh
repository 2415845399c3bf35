# Sourced by the other scripts. `make_venv DIR` leaves a virtual environment with uv in it.

make_venv() {
  [ -x "$1/bin/uv" ] && return
  local python found=
  for python in ${PYTHON:-} python3 python3.14 python3.13 python3.12 python3.11; do
    if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      found=$python
      break
    fi
  done
  if [ -z "$found" ]; then
    echo "torchtrend needs Python 3.11 or later. Install it, or name it in PYTHON." >&2
    exit 1
  fi
  # Debian and Ubuntu ship Python without the module that puts pip into a new environment.
  "$found" -c 'import ensurepip' 2>/dev/null ||
    install_packages "$("$found" -c 'import sys; print("python3.%d-venv" % sys.version_info[1])')"
  "$found" -m venv "$1"
  "$1/bin/python" -m pip install --quiet --disable-pip-version-check uv
}

# uv does not read pip's configuration, so a mirror that is set for pip is handed over.
use_pip_index() {
  local index=${PIP_INDEX_URL:-$("$1/bin/python" -m pip config list 2>/dev/null |
    sed -n "s/^\(global\|install\)\.index-url='\(.*\)'$/\2/p" | tail -n 1)}
  if [ -n "$index" ] && [ -z "${UV_DEFAULT_INDEX:-}${UV_INDEX_URL:-}" ]; then
    export UV_DEFAULT_INDEX=$index
  fi
}

# Editors, mypy and import-linter cannot follow the package-dir mapping of pyproject.toml. So the
# package is laid out as links in .links, and that folder is put on the path of .venv.
link_package() {
  local path
  mkdir -p .links/torchtrend
  find .links/torchtrend -xtype l -delete
  for path in core/* cli dashboard migrations server worker workloads; do
    [ "$path" = core/__pycache__ ] || [ -L ".links/torchtrend/${path#core/}" ] ||
      ln -s "../../$path" ".links/torchtrend/${path#core/}"
  done
  for path in .venv/lib/python3*/site-packages; do
    echo "$PWD/.links" >"$path/torchtrend-links.pth"
  done
}

# Installs system packages, or prints the command for someone who has the right to.
install_packages() {
  local command
  if command -v apt-get >/dev/null; then
    command="apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $*"
  elif command -v dnf >/dev/null; then
    command="dnf install -y $(echo "$*" | sed 's/postgresql/&-server/; s/redis-server/redis/; s/g++/gcc-c++/; s/sqlite3/sqlite/')"
  else
    echo "Install these with your package manager, then run this again: $*" >&2
    exit 1
  fi
  if [ "$(id -u)" = 0 ]; then
    sh -c "$command"
  elif sudo -n true 2>/dev/null; then
    sudo sh -c "$command"
  else
    printf 'Missing: %s. Run this, then try again:\n\n  sudo sh -c "%s"\n' "$*" "$command" >&2
    exit 1
  fi
}

# actionlint is a Go program, which its makers do not publish on PyPI. It goes into .venv/bin.
install_actionlint() {
  local version=1.7.12
  if [ -x .venv/bin/actionlint ] || command -v actionlint >/dev/null; then
    return
  elif command -v micromamba >/dev/null; then
    micromamba create --quiet --yes -p "$PWD/.venv/actionlint" -c conda-forge "actionlint=$version"
    ln -sf ../actionlint/bin/actionlint .venv/bin/actionlint
  elif ! command -v go >/dev/null ||
    ! GOBIN=$PWD/.venv/bin go install "github.com/rhysd/actionlint/cmd/actionlint@v$version"; then
    echo "One test will be skipped: it needs actionlint, or micromamba or Go to install that." >&2
  fi
}
