# shellcheck shell=bash disable=SC2154
# Builds Baton's libraries for another kind of machine, from Debian's source packages. They stay in $root, and each is
# built once. The script that sources this sets $target, $cross, $root, $toolchain, $sodium_options and $jpeg_options,
# and has a function install_compiler, which puts cc, c++, ar and ranlib into $root/bin.

# The system's lists of packages stay as they are.
apt_for_sources() {
  apt-get -qq -o Dir::Etc::sourcelist="$cross/apt/sources.list" -o Dir::Etc::sourceparts=- -o Dir::Cache="$cross/apt" \
    -o Dir::State::lists="$cross/apt/lists" -o APT::Sandbox::User="$(id -un)" "$@"
}

list_sources() {
  mkdir -p "$cross/apt/lists/partial"
  # shellcheck disable=SC2016 # These are apt's variables.
  apt-get indextargets --no-release-info --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Identifier: Packages' |
    grep -E " $(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)(-security)? main$" | sort -u >"$cross/apt/sources.list"
  apt_for_sources update
}

# enter_source PACKAGE. The source of a security update can be missing, and then that of the release serves.
enter_source() {
  rm -rf "$cross/source"
  mkdir -p "$cross/source"
  cd "$cross/source" || exit
  apt_for_sources source --only-source "$1" >/dev/null ||
    apt_for_sources source --only-source "$1/$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" >/dev/null
  cd ./*/ || exit
  cp debian/copyright "$root/licences/$1"
}

with_cmake() {
  cmake -B out -G Ninja --toolchain "$toolchain" -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX="$root" \
    -DCMAKE_INSTALL_LIBDIR:PATH=lib -DBUILD_SHARED_LIBS=OFF -DBUILD_TESTING=OFF "$@"
  cmake --build out --parallel "$(nproc)" --target install
}

# by_hand LIBRARY FILE...: for those of a few files. $defines has further flags.
by_hand() {
  local file
  for file in "${@:2}"; do
    # shellcheck disable=SC2086 # It is a list of words.
    "$root/bin/$([[ "$file" == *.c ]] && echo cc || echo c++)" -O2 -w -I"$root/include" ${defines:-} -c "$file" -o "$file.o"
    "$root/bin/ar" rcs "$root/lib/lib$1.a" "$file.o"
  done
}

# These are headers alone, so the installed ones serve.
copy_headers() {
  cp -r /usr/include/{CLI,nlohmann,rapidjson,Random123,eigen3,xxhash.h,zmq.hpp} "$root/include"
  mkdir -p "$root/share/cmake"
  cp -r /usr/share/cmake/{CLI11,nlohmann_json} /usr/share/eigen3/cmake "$root/share/cmake"
  mkdir -p "$root/share/eigen3"
  mv "$root/share/cmake/cmake" "$root/share/eigen3"
  local package
  for package in libcli11-dev nlohmann-json3-dev rapidjson-dev librandom123-dev libeigen3-dev libxxhash-dev cppzmq-dev; do
    cp "/usr/share/doc/$package/copyright" "$root/licences/$package"
  done
}

build_library() {
  enter_source "$1"
  case "$1" in
    zlib)
      cp zlib.h zconf.h "$root/include"
      defines=-DHAVE_UNISTD_H by_hand z ./*.c
      ;;
    libzip)
      with_cmake -DBUILD_{TOOLS,REGRESS,EXAMPLES,DOC}=OFF -DENABLE_{GNUTLS,MBEDTLS,OPENSSL,BZIP2,LZMA,ZSTD}=OFF
      ;;
    utf8proc) cp utf8proc.h "$root/include" && by_hand utf8proc utf8proc.c ;;
    pcre2) with_cmake -DPCRE2_BUILD_{TESTS,PCRE2GREP}=OFF -DPCRE2_SUPPORT_{LIBZ,LIBBZ2,LIBREADLINE,LIBEDIT}=OFF ;;
    libspng) cp spng/spng.h "$root/include" && by_hand spng spng/spng.c ;;
    pugixml) cp src/*.hpp "$root/include" && by_hand pugixml src/pugixml.cpp ;;
    civetweb)
      cp include/civetweb.h "$root/include"
      defines="-DNO_SSL -DNO_CGI -DNO_FILES -DUSE_IPV6 -Wno-date-time" by_hand civetweb src/civetweb.c
      ;;
    libjpeg-turbo) with_cmake -DENABLE_SHARED=OFF "${jpeg_options[@]}" ;;
    fmtlib) with_cmake -DFMT_TEST=OFF -DFMT_DOC=OFF -DCMAKE_CXX_FLAGS=-D_LARGEFILE64_SOURCE ;;
    libsodium)
      autoreconf -fi
      CC="$root/bin/cc" AR="$root/bin/ar" RANLIB="$root/bin/ranlib" CFLAGS=-O2 \
        ./configure "${sodium_options[@]}" --prefix="$root" --disable-shared --disable-dependency-tracking
      make -j "$(nproc)" install
      ;;
    zeromq3)
      with_cmake -DBUILD_SHARED=OFF -DBUILD_TESTS=OFF -DWITH_DOCS=OFF -DWITH_LIBSODIUM=ON -DENABLE_CURVE=ON -DWITH_TLS=OFF \
        -DENABLE_WS=OFF -DWITH_LIBBSD=OFF -DENABLE_DRAFTS=OFF -DWITH_PERF_TOOL=OFF -DCMAKE_CXX_FLAGS=-w
      ;;
    capnproto) with_cmake -DEXTERNAL_CAPNP=ON -DCAPNP_LITE=ON -DWITH_OPENSSL=OFF ;;
    prometheus-cpp)
      with_cmake -DENABLE_PULL=OFF -DENABLE_PUSH=OFF -DENABLE_TESTING=OFF -DUSE_THIRDPARTY_LIBRARIES=OFF -DENABLE_COMPRESSION=OFF
      ;;
  esac
}

# once NAME COMMAND...: its output goes to a log, whose end is shown if it fails.
once() {
  [ ! -f "$cross/done/$1" ] || return 0
  echo "Preparing $1 for $target"
  mkdir -p "$cross/done"
  ("${@:2}") >"$cross/log" 2>&1 &
  if ! wait $!; then
    tail -n 30 "$cross/log" >&2
    exit 1
  fi
  touch "$cross/done/$1"
}

# need_cross_libraries [PACKAGE...]: those of every agent, and these.
need_cross_libraries() {
  need_to_build python3-pip dpkg-dev autoconf automake libtool make
  mkdir -p "$root"/{bin,include,lib,licences}
  once compiler install_compiler
  once sources list_sources
  once header-libraries copy_headers
  local package
  for package in zlib libzip utf8proc pcre2 libspng pugixml libjpeg-turbo fmtlib libsodium capnproto "$@"; do
    once "$package" build_library "$package"
  done
}
