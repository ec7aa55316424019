# Installs a file of pinned requirements. A build such as torch's "+cpu" is only on its maker's index, so
# if pip cannot find it, the same release without the label is taken.
set -eu

install() {
    pip install --no-cache-dir --disable-pip-version-check --progress-bar off --requirement "$1"
}

install "$1" && exit
grep -q + "$1"
sed 's/+.*//' "$1" >"$1.public"
install "$1.public"
