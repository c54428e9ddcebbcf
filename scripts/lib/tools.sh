# shellcheck shell=bash
# Installs what the build needs, saying so each time.

# The scripts look for what they have built there.
export CARGO_TARGET_DIR=target
readonly CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/pg_intake

say() {
  if [ -t 2 ]; then printf '\033[1m==> %s\033[0m\n' "$*"; else printf '==> %s\n' "$*"; fi >&2
}

# Prints the comment at the top of the running script, and ends it.
show_usage() {
  sed -n '1d; /^#/!q; s/^# //p' "scripts/${0##*/}"
  exit
}

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

project_version() { sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml; }

as_root() {
  if [ "$(id -u)" = 0 ]; then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    fail "sudo is missing; as root, run: $*"
  fi
}

has_package() {
  [ "$(dpkg-query --show --showformat='${db:Status-Status}' "$1" 2>/dev/null)" = installed ]
}

need_packages() {
  # Elsewhere than on Debian and Ubuntu, the compiler names whatever is missing.
  command -v apt-get >/dev/null || return 0
  local package missing=()
  for package in "$@"; do
    has_package "$package" || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  say "installing system packages: ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Sets PG_CONFIG and PG_MAJOR, with the server and its headers installed.
need_postgres() {
  if [ -z "${PG_CONFIG:-}" ]; then
    compgen -G '/usr/lib/postgresql/*/bin/postgres' >/dev/null || command -v postgres >/dev/null ||
      need_packages postgresql
    PG_CONFIG=$(command -v pg_config) || fail "pg_config is not on PATH; name it in PG_CONFIG"
  fi
  command -v "$PG_CONFIG" >/dev/null || fail "PG_CONFIG is \"$PG_CONFIG\", which is not a program"
  local bindir
  # Debian's /usr/bin/pg_config is a wrapper that knows no server until its headers are installed.
  bindir=$("$PG_CONFIG" --bindir 2>/dev/null) || true
  if [ ! -x "$bindir/postgres" ] && [ "$(command -v "$PG_CONFIG")" = /usr/bin/pg_config ]; then
    bindir=$(dirname "$(compgen -G '/usr/lib/postgresql/*/bin/postgres' | sort -V | tail -n 1)")
  fi
  [ -x "$bindir/postgres" ] || fail "$PG_CONFIG names no PostgreSQL server; set PG_CONFIG to the server's pg_config"
  PG_MAJOR=$("$bindir/postgres" --version | sed -E 's/^[^0-9]*([0-9]+).*/\1/')
  if [ "$PG_MAJOR" -lt 15 ] || [ "$PG_MAJOR" -gt 18 ]; then
    fail "pg_intake needs PostgreSQL 15 to 18 and found $PG_MAJOR; set PG_CONFIG to a newer server's pg_config"
  fi
  case $bindir in /usr/lib/postgresql/*) need_packages "postgresql-server-dev-$PG_MAJOR" ;; esac
  PG_CONFIG=$bindir/pg_config
}

need_build_tools() {
  command -v cargo >/dev/null || fail "cargo is not on PATH; install Rust 1.95 or later"
  need_packages build-essential pkg-config libssl-dev libclang-dev
  need_postgres
}

# Puts a package's programs on PATH without installing it, which would start its service.
need_unpacked() {
  local program=$1 package=$2 root=$CACHE/$2
  command -v "$program" >/dev/null && return
  if [ ! -x "$root/usr/bin/$program" ]; then
    say "unpacking the package $package into $root"
    mkdir -p "$root"
    as_root apt-get update -qq
    (cd "$root" && apt-get download -qq "$package" 2>/dev/null && dpkg --extract ./*.deb . && rm ./*.deb)
  fi
  PATH=$PATH:$root/usr/bin
}

# Installs a Python package into $CACHE/NAME, whose program has that name too.
need_python_tool() {
  local name=$1
  shift
  [ ! -x "$CACHE/$name/bin/$name" ] || return 0
  need_packages python3-venv
  say "installing $* into $CACHE/$name"
  python3 -m venv "$CACHE/$name"
  "$CACHE/$name/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
}

# Installs the API servers that the tests collect from, and names their Python.
need_test_servers() {
  local root
  root=$CACHE/servers-$(cksum <tests/servers/requirements.txt | cut -d ' ' -f 1)
  if [ ! -e "$root/complete" ]; then
    need_packages python3-venv
    say "installing tests/servers/requirements.txt into $root"
    python3 -m venv "$root"
    "$root/bin/python" -m pip install --quiet --disable-pip-version-check -r tests/servers/requirements.txt
    touch "$root/complete"
  fi
  export INTAKE_TEST_PYTHON=$root/bin/python
}

# Installs a package of conda-forge into $CACHE/NAME, whose program has that name too.
need_conda_tool() {
  [ ! -x "$CACHE/$1/bin/$1" ] || return 0
  command -v micromamba >/dev/null || fail "install $1, or micromamba"
  say "installing $2 from conda-forge into $CACHE/$1"
  micromamba create --yes --quiet --prefix "$CACHE/$1" --override-channels --channel conda-forge "$2" >/dev/null
}

need_real_sources() {
  need_conda_tool couchdb couchdb
  need_conda_tool gitea gitea
  need_conda_tool minio minio-server
  need_conda_tool duckdb duckdb-cli
  need_python_tool aws awscli
  need_python_tool pygeoapi pygeoapi
  need_python_tool source-declarative-manifest airbyte-cdk
}

# Says which of those are here. The tests of the others show as ignored.
find_real_sources() {
  local program
  export INTAKE_TEST_SOURCES=
  for program in couchdb gitea minio duckdb aws pygeoapi source-declarative-manifest; do
    [ ! -d "$CACHE/$program" ] || PATH=$PATH:$CACHE/$program/bin
    ! command -v "$program" >/dev/null || INTAKE_TEST_SOURCES+=" $program"
  done
}

need_test_tools() {
  need_packages bsdutils curl kcat locales openssl pgbouncer tinyproxy-bin zlib1g-dev
  need_test_servers
  need_unpacked promtool prometheus
  CHROMIUM=${CHROMIUM:-$(command -v chromium chromium-browser google-chrome | head -n 1 || true)}
  [ -n "$CHROMIUM" ] || need_packages chromium
  export CHROMIUM=${CHROMIUM:-$(command -v chromium chromium-browser | head -n 1)}
}
