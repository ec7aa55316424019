# Gives a Debian or Ubuntu base a C++ compiler, Python with its headers, and an empty /opt/venv.
set -eu

packages="g++ ninja-build"
python3 -c 'import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null ||
    packages="$packages python3 python3-dev python3-venv"

apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages
rm -rf /var/lib/apt/lists/*

python3 -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "ERROR: the base needs Python 3.11+")'
python3 -m venv /opt/venv
