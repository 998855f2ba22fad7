# What the manual's commands take for granted, beside the files of files.sh.

# The library is built already, and target/release leads to it.
unset MAKEFLAGS CARGO_TARGET_DIR BUILD DESTDIR
export CARGO=true PROFILE=release

# The group "card" meets in this folder, and never in the one of a real group of that name.
aclalloc() {
    command aclalloc "${@/#card/$PWD/card}"
}

# A plain `wait` would not tell of a job that failed, and `jobs` leaves out those that have ended.
declare -A started
trap 'started[${!:-none}]=' DEBUG
wait_for_each_job() {
    for job in "${!started[@]}"; do [ "$job" = none ] || wait "$job"; done
}
