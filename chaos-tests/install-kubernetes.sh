#!/usr/bin/env bash
# Installs etcd, the Kubernetes server programs and grpcurl from conda-forge, and prints
# the folder that holds them:
#
#   export KUBEBUILDER_ASSETS="$(chaos-tests/install-kubernetes.sh [PREFIX])"
set -euo pipefail

version=1.34.3
prefix=${1:-${XDG_CACHE_HOME:-$HOME/.cache}/berth/kubernetes-$version}
[[ $prefix == /* ]] || prefix=$PWD/$prefix

installed() {
    local program
    for program in etcd kube-apiserver kube-scheduler grpcurl; do
        [[ -x $prefix/bin/$program ]] || return 1
    done
}

if ! installed; then
    if ! command -v micromamba >/dev/null; then
        echo "$0: micromamba is not on PATH; install it first" >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
        "kubernetes-server=$version" etcd grpcurl >&2
fi
echo "$prefix/bin"
