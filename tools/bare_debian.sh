# Sourced by ./dev: checks the archive as a stranger gets it, in a Debian that has only g++, CMake and pkg-config.

# CMake needs make, but only recommends it.
bare_packages=(g++ cmake make pkg-config)

create_bare_debian() {
  apt_install debootstrap
  debootstrap --variant=minbase --include="$(IFS=, && echo "${*:3}")" "$2" "$1"
}

# Takes an archive, or else packs the build.
check_archive() {
  [[ $EUID == 0 ]] || die "check-archive needs root, for debootstrap and chroot"
  local debian work archive=${1:-}
  debian=$(environment debian create_bare_debian "${SPOOL_DEBIAN_RELEASE:-bookworm}" "${bare_packages[@]}")
  work=$debian/tmp/check
  rm -rf "$work"
  mkdir -p "$work/spool"
  if [[ -z $archive ]]; then
    cpack --config "$build/CPackConfig.cmake" -B "$work/packed"
    archive=$(echo "$work"/packed/*.tar.gz)
  fi
  tar --extract --file "$archive" --directory "$work/spool" --strip-components 1
  sed -n '/^```cpp/,/^```$/{/^```/!p}' "$root/README.md" >"$work/app.cpp"
  cp "$root"/tests/package/app/* "$work"
  # The loader needs /proc to work out $ORIGIN for a program. The mount ends with the command, and there is no network.
  unshare --mount --net --pid --fork --root="$debian" --wd=/tmp/check --mount-proc \
    env --ignore-environment PATH=/usr/bin:/bin sh ./build_both_ways.sh /tmp/check/spool
  rm -rf "$work"
}
