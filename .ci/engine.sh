# A throwaway Docker engine and base image for CI. Sourced; all files go under $work.

# Ends this shell's background jobs, the engine among them.
stop_background() {
    local running
    running=$(jobs -p)
    [ -z "$running" ] || kill $running 2>/dev/null || true
    wait
    # The engine leaves its network namespace mounted.
    findmnt -rno TARGET | { grep -F "$work/" || true; } | sort -r | xargs -r umount
}

# Without a bridge or firewall rules: containers have no network, and the build borrows the host's.
start_engine() {
    export DOCKER_HOST="unix://$work/docker.sock" KERNELGYM_BUILD_NETWORK=host
    mountpoint -q /sys/fs/cgroup || cgroupfs-mount
    dockerd --host "$DOCKER_HOST" --data-root "$work/data" --exec-root "$work/exec" --pidfile "$work/pid" \
        --bridge=none --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false \
        >"$work/engine.log" 2>&1 &
    for _ in $(seq 120); do
        docker version >/dev/null 2>&1 && return
        sleep 0.5
    done
    cat "$work/engine.log"
    return 1
}

# A minimal Debian from this machine's mirror, which trusts this machine's certificates.
make_base_image() {
    local root="$work/base" mirror
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sed -n 1p)
    debootstrap --variant=minbase bookworm "$root" $mirror >"$work/base.log" || { cat "$work/base.log"; return 1; }
    cp /etc/ssl/certs/ca-certificates.crt "$root/etc/host-certificates.crt"
    printf '[global]\ncert = /etc/host-certificates.crt\n' >"$root/etc/pip.conf"
    rm -f "$root"/var/cache/apt/archives/*.deb
    export KERNELGYM_BASE_IMAGE=kernelgym-ci-base
    tar -C "$root" -c . | docker import - "$KERNELGYM_BASE_IMAGE"
}

# Offers the build, on loopback, the wheels that this machine's pip settings find on disk. Sets $wheels_url.
serve_local_wheels() {
    local place port
    mkdir "$work/wheels"
    for place in $(.venv/bin/pip config list | sed -nE "s/.*(find-links|index-url)='(.*)'/\2/p" | sed 's/\\n/ /g'); do
        place=${place#file://}
        # An index's pages point at files that lie beside its `simple` folder.
        [ ! -d "$place" ] || find "${place%/simple*}" -name '*.whl' -exec ln -sf -t "$work/wheels" {} +
    done
    port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
    python3 -m http.server "$port" --bind 127.0.0.1 --directory "$work/wheels" >/dev/null 2>&1 &
    wheels_url="http://127.0.0.1:$port/"
}
