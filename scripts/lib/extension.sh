# shellcheck shell=bash
# Builds the extension for the server that PG_CONFIG names, and puts its files in place.

# shellcheck source=scripts/lib/tools.sh
. scripts/lib/tools.sh

# A command of cargo's, such as build or test, for the extension.
cargo_extension() {
  # An empty home keeps pgrx from watching ~/.pgrx, which belongs to other projects.
  env PGRX_HOME=/nonexistent PGRX_PG_CONFIG_PATH="$PG_CONFIG" ${PG_HEADERS:+"CPATH=$PG_HEADERS"} \
    cargo "$1" --locked --package pg_intake --no-default-features --features "pg$PG_MAJOR" "${@:2}"
}

installation_script() {
  local file
  sed '/^#/d' sql/order.txt | while read -r file; do cat "sql/$file" && echo; done
}

# Builds in PROFILE, and copies the files into a server's directories for LIBRARIES and for SHARED files.
place_extension() {
  local profile=$1 libraries=$2 shared=$3/extension built=target/$1 version elevate=()
  version=$(project_version)
  say "building the extension for PostgreSQL $PG_MAJOR"
  cargo_extension build --profile "$profile"
  installation_script >"$built/pg_intake--$version.sql"
  sed "s/@VERSION@/$version/" extension/pg_intake.control >"$built/pg_intake.control"
  [ -w "$libraries" ] && [ -w "$shared" ] || elevate=(as_root)
  # This makes a new file, so that sessions which have loaded the old one go on.
  "${elevate[@]}" install -m 755 "$built/libpg_intake.so" "$libraries/pg_intake.so"
  "${elevate[@]}" install -m 644 "$built/pg_intake.control" "$built/pg_intake--$version.sql" sql/pg_intake--*--*.sql "$shared"
}

install_extension() {
  place_extension "$1" "$("$PG_CONFIG" --pkglibdir)" "$("$PG_CONFIG" --sharedir)"
}
