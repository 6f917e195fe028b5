# Sourced. `unpack FOLDER PACKAGE...` puts Debian or Ubuntu packages, and what they need that is not installed, under
# FOLDER. It needs no root and leaves the system alone.
unpack() (
  folder=$1
  shift
  command -v apt-get >/dev/null || exit 1
  work=$(mktemp -d) || exit 1
  trap 'rm -rf "$work"' EXIT
  mkdir -p "$folder" "$work/lists/partial" "$work/cache/archives/partial"
  apt="apt-get -qq -oDir::State::Lists=$work/lists -oDir::Cache=$work/cache -oAPT::Sandbox::User=$(id -un)"
  $apt update 2>/dev/null || exit 1
  plan=$($apt --simulate --no-install-recommends install "$@") || exit 1
  needed=$(echo "$plan" | awk '$1 == "Inst" && $3 !~ /^\[/ { print $2 }')
  (cd "$work" && $apt download $(printf '%s\n' "$@" $needed | sort -u)) || exit 1
  for file in "$work"/*.deb; do dpkg -x "$file" "$folder" || exit 1; done
)
