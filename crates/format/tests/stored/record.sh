#!/usr/bin/env bash
# Usage: record.sh BUILD OUT
#
# Records small programs with the library and the command in the folder BUILD, and writes to the new folder OUT their
# files, the summaries that were printed, and figures.jsonl: what that build's `top --json` says of each file and type.
# A release's folder is never recorded again. This needs root, gcc, ruby and jq.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
build=$(realpath "$1")
out=$(realpath "$2")

# Runs a program under the library, as: record NAME SETTINGS PROGRAM...
record() {
    local name=$1 settings=$2
    shift 2
    timeout 60 env -i PATH=/usr/bin LD_PRELOAD="$PWD/libheapprof.so" PROFILE_CONF="prof_prefix:$name,$settings" \
        "$@" 2>"$name.txt" || test $? = 137
}

record_all() {
    hostname example
    mount -t tmpfs none /srv
    mkdir /srv/example
    cd /srv/example
    cp "$here"/{app.c,keep.rb} "$build"/{heapprof,libheapprof.so} .
    gcc -O0 -o app app.c
    printf 'leak:lose_on_purpose\nleak:never_called\n' >leaks.supp

    record sampled lg_prof_sample:16,cpu:true ./app burn
    record exact lg_prof_sample:0 ./app
    record checked leak_check:true,suppressions:leaks.supp ./app
    record lower-bound leak_check:true,suppressions:leaks.supp,prof_active:false ./app activate
    record killed persist:true,lg_prof_sample:16,cpu:true ./app burn,kill
    record ruby lg_prof_sample:22 ruby --disable-gems keep.rb
    record ruby-killed persist:true,lg_prof_sample:22 ruby --disable-gems keep.rb kill
    timeout 60 env -i PATH=/usr/bin ./heapprof run --leak-check -o unchecked ./app kill 2>unchecked.txt || test $? = 137

    find . -name '*.txt' -empty -delete
    install -m 644 ./*.heap ./*.pb.gz ./*.live ./*.txt "$out"
}

# Only the program's own rows are kept. The names of the others depend on the libraries of the machine that reads.
figures() {
    local own='^(app[+]0x|main$|keep|churn$|lose_|burn_cpu$|<main>$|String#)'
    local file type types alone
    for file in *.heap *.pb.gz *.live; do
        types=({alloc,inuse}_{objects,space})
        case $file in
        *.cpu.pb.gz) types=(samples cpu) ;;
        *.heap) ;;
        killed.*) types+=(peak_space samples cpu) ;;
        checked.* | lower-bound.*) types+=(peak_space {lost,indirect,reachable,suppressed}_{objects,space}) ;;
        *) types+=(peak_space) ;;
        esac
        # The command would read the .pb.gz that lies beside a .heap in its place.
        alone=$(mktemp -d)
        cp "$file" "$alone"
        for type in "${types[@]}"; do
            "$build/heapprof" top --json --type "$type" "$alone/$file" |
                jq -c --arg file "$file" --arg own "$own" '{$file} + . | .rows |= map(select(.name | test($own)))'
        done
        rm -r "$alone"
    done
}

if [[ ${3:-} == --inside ]]; then
    record_all
else
    mkdir "$out"
    # Its own namespaces give the programs a plain host name and folder, which are gone when the figures are taken.
    unshare --uts --mount --pid --fork --mount-proc "$0" "$build" "$out" --inside
    cd "$out"
    figures >figures.jsonl
fi
