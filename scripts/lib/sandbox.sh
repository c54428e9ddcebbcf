# shellcheck shell=bash
# A private copy of the PostgreSQL programs and a throw-away cluster, so that neither the data nor
# the installed extensions of an existing server are touched.

# shellcheck source=scripts/lib/tools.sh
. scripts/lib/tools.sh

# PostgreSQL refuses to run as root.
as_server() {
  if [ "$(id -u)" = 0 ]; then (cd / && runuser -u postgres -- "$@"); else "$@"; fi
}

# Copies the server and points PG_CONFIG at the copy. PostgreSQL finds its files relative to its
# programs, so the copy keeps the layout. It lies outside the checkout, which the server's user may
# not be able to enter.
prepare_sandbox() {
  need_build_tools
  SANDBOX=/var/tmp/pg_intake-$(id -u)-$(pwd | cksum | cut -d ' ' -f 1)
  [ -d "$SANDBOX" ] || mkdir -m 755 "$SANDBOX"
  if [ -L "$SANDBOX" ] || [ ! -O "$SANDBOX" ]; then fail "$SANDBOX belongs to another user"; fi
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
  export PG_CONFIG=$copy$PG_CONFIG
  PATH=$(dirname "$PG_CONFIG"):$PATH
  configure_pgrx
}

# Installs a packaged extension, and copies its files into the sandbox.
add_to_sandbox() {
  need_packages "$1"
  dpkg --listfiles "$1" | grep -E "/postgresql/$PG_MAJOR/(lib|extension)/[^/]+[.]" | xargs cp --parents --target-directory "$SANDBOX/pg$PG_MAJOR"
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
