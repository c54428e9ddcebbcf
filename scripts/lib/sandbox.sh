# shellcheck shell=bash
# A private copy of the PostgreSQL programs and a throw-away cluster, so that neither the data nor
# the installed extensions of an existing server are touched.

# shellcheck source=scripts/lib/extension.sh
. scripts/lib/extension.sh

# PostgreSQL refuses to run as root.
as_server() {
  if [ "$(id -u)" = 0 ]; then (cd / && runuser -u postgres -- "$@"); else "$@"; fi
}

# It lies outside the checkout, which the server's user may not be able to enter.
make_sandbox() {
  SANDBOX=/var/tmp/pg_intake-$(id -u)-$(pwd | cksum | cut -d ' ' -f 1)
  [ -d "$SANDBOX" ] || mkdir -m 755 "$SANDBOX"
  if [ -L "$SANDBOX" ] || [ ! -O "$SANDBOX" ]; then fail "$SANDBOX belongs to another user"; fi
}

# Points PG_CONFIG at a server of that major version: Debian's if it is installed, or else conda-forge's.
choose_major() {
  [[ $1 =~ ^1[5-8]$ ]] || fail "--pg takes 15, 16, 17 or 18"
  export PG_CONFIG=/usr/lib/postgresql/$1/bin/pg_config
  [ -x "/usr/lib/postgresql/$1/bin/postgres" ] || choose_conda_major "$1"
}

choose_conda_major() {
  make_sandbox
  local prefix=$SANDBOX/conda$1
  if [ ! -f "$prefix/include/xlocale.h" ]; then
    command -v micromamba >/dev/null || fail "install the package postgresql-$1, or micromamba"
    say "installing PostgreSQL $1 from conda-forge into $prefix"
    rm -rf "$prefix"
    micromamba create --yes --quiet --always-copy --prefix "$prefix" --override-channels --channel conda-forge "postgresql=$1" >/dev/null
    chmod -R a+rX "$prefix"
    # It was built against a C library that still had this header.
    echo '#include <locale.h>' >"$prefix/include/xlocale.h"
  fi
  export PG_CONFIG=$prefix/bin/pg_config PG_HEADERS=$prefix/include
}

# Copies the server and points PG_CONFIG at the copy. PostgreSQL finds its files relative to its
# programs, so the copy keeps the layout.
copy_server() {
  local copy=$SANDBOX/pg$PG_MAJOR option directory stamp
  # A second call starts from the original again, not from the copy that it may replace.
  PG_CONFIG=${PG_CONFIG#"$copy"}
  stamp="$PG_CONFIG $("$PG_CONFIG" --version)"
  if [ "$stamp" != "$(cat "$copy/copied-from" 2>/dev/null)" ]; then
    say "copying PostgreSQL $PG_MAJOR to $copy"
    rm -rf "$copy"
    for option in --bindir --pkglibdir --sharedir --includedir-server; do
      directory=$("$PG_CONFIG" "$option")
      [ -n "$directory" ] || fail "$PG_CONFIG $option names no directory"
      mkdir -p "$copy$directory"
      cp -R --preserve=timestamps "$directory/." "$copy$directory"
    done
    chmod -R a+rX "$copy"
    echo "$stamp" >"$copy/copied-from"
  fi
  PG_CONFIG=$copy$PG_CONFIG
}

prepare_sandbox() {
  need_build_tools
  make_sandbox
  [[ $PG_CONFIG = "$SANDBOX"/conda* ]] || copy_server
  export PG_CONFIG
  PATH=$(dirname "$PG_CONFIG"):$PATH
}

# Installs a packaged extension, and copies its files into the sandbox.
add_to_sandbox() {
  need_packages "$1"
  dpkg --listfiles "$1" | grep -E "/postgresql/$PG_MAJOR/(bin/|(lib|extension)/[^/]+[.])" | xargs cp --parents --target-directory "$SANDBOX/pg$PG_MAJOR"
}

# pg_repack and PostGIS, for a copy of Debian's server. Elsewhere their tests show as ignored.
add_test_extensions() {
  [[ $PG_CONFIG = "$SANDBOX/pg$PG_MAJOR/usr/lib/postgresql/"* ]] || return 0
  local package
  for package in repack postgis-3 postgis-3-scripts; do add_to_sandbox "postgresql-$PG_MAJOR-$package"; done
  # The package makes this one as a link when it is installed, and a later copy of the server has that link.
  cp --remove-destination "/usr/share/postgresql/$PG_MAJOR/extension/postgis.control" "$("$PG_CONFIG" --sharedir)/extension"
  export INTAKE_TEST_EXTENSIONS=1
}

# Each release's commit.
declare -A RELEASES=([0.1.0]=1367277 [0.2.0]=a468355)

# Puts each release's library into the sandbox, as pg_intake-VERSION. Without the history their tests show as ignored.
add_released_libraries() {
  local version library target=$PWD/target
  git cat-file -e "${RELEASES[0.1.0]}" 2>/dev/null || return 0
  for version in "${!RELEASES[@]}"; do
    library=$("$PG_CONFIG" --pkglibdir)/pg_intake-$version.so
    [ ! -f "$library" ] || continue
    say "building the library of version $version"
    mkdir "$SCRATCH/$version"
    git archive "${RELEASES[$version]}" | tar --extract --directory "$SCRATCH/$version"
    (cd "$SCRATCH/$version" && CARGO_TARGET_DIR=$target cargo_extension build)
    install -m 755 target/debug/libpg_intake.so "$library"
  done
  export INTAKE_TEST_RELEASES=1
}

# Builds a released version from the history, with a server of its own, into $CACHE/releases/VERSION.
need_release() {
  local root=$CACHE/releases/$1
  [ ! -x "$root/bin/postgres" ] || return 0
  say "building version $1 in $root"
  mkdir -p "$root"
  git archive "${RELEASES[$1]}" | tar --extract --directory "$root"
  (cd "$root" && bash -ec '. scripts/lib/sandbox.sh; prepare_sandbox; scripts/install; ln -sfn "${PG_CONFIG%/*}" bin')
}

# Says which of Citus and TimescaleDB the server has. The tests and benchmarks of the others do not run.
find_engines() {
  local libraries
  libraries=$("$PG_CONFIG" --pkglibdir)
  [ ! -f "$libraries/citus.so" ] || export INTAKE_TEST_CITUS=1
  [ ! -f "$libraries/timescaledb.so" ] || export INTAKE_TEST_TIMESCALE=1
  ! compgen -G "$libraries/timescaledb-tsl-*.so" >/dev/null || export INTAKE_TEST_TIMESCALE_COMPRESSION=1
}

# For the servers that are started from here on.
add_german_locale() {
  export LOCPATH=$SANDBOX/locales
  mkdir -p "$LOCPATH"
  [ -d "$LOCPATH/de_DE.UTF-8" ] || localedef -i de_DE -f UTF-8 "$LOCPATH/de_DE.UTF-8"
  chmod -R a+rX "$LOCPATH"
}

# A directory for the server's user, removed by remove_scratch.
make_scratch() {
  SCRATCH=$(mktemp -d /tmp/pg_intake.XXXXXX)
  [ "$(id -u)" != 0 ] || chown postgres "$SCRATCH"
}

remove_scratch() {
  local pid_file
  for pid_file in "$SCRATCH"/*/postmaster.pid; do
    [ ! -f "$pid_file" ] || as_server "$(command -v pg_ctl)" stop -D "${pid_file%/*}" -m immediate -s || true
  done
  rm -rf "$SCRATCH"
}

# Starts a cluster that listens on a socket in SCRATCH only, and sets the PG* variables to it.
start_cluster() {
  unset "${!PGSSL@}" PGHOSTADDR PGOPTIONS PGPASSWORD PGSERVICE DATABASE_URL
  export PGHOST=$SCRATCH PGPORT=5432 PGUSER=postgres PGDATABASE=postgres
  as_server "$(command -v initdb)" -D "$SCRATCH/data" -U postgres -A trust -E UTF8 --locale=C.UTF-8 >/dev/null
  as_server "$(command -v pg_ctl)" start -D "$SCRATCH/data" -l "$SCRATCH/server.log" -w -s \
    -o "-c listen_addresses='' -c unix_socket_directories=$SCRATCH"
}

# Starts the imitation of a procurement API, which is that program, and writes SCRATCH/intake.toml for it.
start_simulator() {
  local site
  mkfifo "$SCRATCH/address"
  "$1" "$SCRATCH/suffering" >"$SCRATCH/address" &
  read -r site G2B_KEY <"$SCRATCH/address"
  export G2B_KEY NO_PROXY=127.0.0.1
  cat >"$SCRATCH/intake.toml" <<TOML
[guard]
every = "100ms"
probes = [{ name = "the shop's detail page", url = "$site/shop/awards/1", limit = "500ms", contains = "amount" }]

[sources.g2b]
rate = "10/1s"

[jobs.awards]
source = "g2b"
preset = "data-go-kr"
table = "awards"
columns = { amount = "sucsfbidAmt" }
settings = { time_zone = "Asia/Seoul" }
windows = { from = "2025-01-01", until = "2025-07-01", step = "1 month" }
after = "REFRESH MATERIALIZED VIEW monthly_totals"

[jobs.awards.request]
url = "$site/1230000/as/ScsbidInfoService/getScsbidListSttusThng"
query = { serviceKey = "\${G2B_KEY}", inqryDiv = 1, inqryBgnDt = "{window.start:%Y%m%d%H%M}", inqryEndDt = "{window.last:%Y%m%d%H%M}" }
TOML
}
