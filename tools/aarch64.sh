# Sourced by ./dev: cross-builds for AArch64 with Debian's packages, and runs the tests under qemu-user.

# record_packages DATABASE DEB... lets dpkg-query say which package an unpacked file is from, to find its licence.
record_packages() {
  local deb
  rm -rf "$1"
  mkdir -p "$1/info"
  for deb in "${@:2}"; do
    printf '%s\nStatus: install ok unpacked\n\n' "$(dpkg-deb --field "$deb")" >>"$1/status"
    dpkg-deb --fsys-tarfile "$deb" | tar --list | sed -n '/[^/]$/s/^\.//p' >"$1/info/$(dpkg-deb --field "$deb" Package).list"
  done
}

# Unpacks Debian's arm64 packages into a folder. That needs no root, and leaves this machine's own packages alone. The
# release is this machine's, since the cross compiler's C and C++ libraries must match.
create_sysroot() {
  local folder=$1 release=$2 link
  apt_install mmdebstrap fakeroot
  fakeroot mmdebstrap --variant=extract --mode=chrootless --architectures=arm64 --include="${*:3}" \
    --skip=cleanup/apt/cache "$release" "$folder"
  record_packages "$folder"/var/lib/dpkg "$folder"/var/cache/apt/archives/*.deb
  # qemu-user would show these to programs in place of the machine's own.
  rm -rf "${folder:?}"/{dev,etc,tmp,var/cache}
  find "$folder" -type l -lname '/*' | while read -r link; do
    ln --symbolic --relative --force --no-dereference "$folder$(readlink "$link")" "$link"
  done
}

# Switches to a build of its own for AArch64.
use_aarch64() {
  local sysroot package packages=(libc6-dev libstdc++6 libgomp1)
  for package in "${apt_libraries[@]}"; do
    # CMake finds MPI by running its compiler, which an unpacked package of another architecture cannot do.
    [[ $package != *-dev || $package == *mpi* ]] || packages+=("$package")
  done
  route=apt
  apt_libraries=(g++-aarch64-linux-gnu cmake ninja-build ccache qemu-user)
  use_libraries
  sysroot=$(environment aarch64 create_sysroot "$(source /etc/os-release && echo "$VERSION_CODENAME")" "${packages[@]}")
  build=$root/build/aarch64
  more_settings=(--toolchain "$root/cmake/aarch64-linux-gnu.cmake" "-DCMAKE_SYSROOT=$sysroot" -DSPOOL_WITH_CUDA=OFF
    -DSPOOL_WITH_MPI=OFF)
}

# The flags go to ctest. This machine's own build first trains the model that the Arm build has to agree with.
test_on_aarch64() {
  export SPOOL_TEST_PORTABLE_MODEL=$root/build/portable-model
  (
    compile spool-portable-tests
    "$build/bin/spool-portable-tests" --gtest_brief=1 --gtest_filter=Writing.*
  )
  use_aarch64
  compile spool-tests spool-thread-tests spool-exit-test spool-portable-tests
  exec ctest --test-dir "$build" --output-on-failure --parallel "$(nproc)" --tests-regex '^(emulated|threads)_' "$@"
}
