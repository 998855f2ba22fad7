# Fills the working directory with what the manual's commands name: a checkout, and a user's files.

ln -s "$CHECKOUT"/{Cargo.toml,LICENSE-*,Makefile,benches,c_examples,packaging,tests,traces} .
# The installer does not follow links.
cp -r "$CHECKOUT"/{include,python} .
mkdir target
ln -s "$BUILT" target/release

for name in train chat images serve; do cp tests/runtimes/manual/job.py $name.py; done
printf '#!/bin/sh\npython serve.py\n' >serve.sh
chmod +x serve.sh

cp c_examples/builtin_pool.c program.c
cp c_examples/check.h .
cc program.c -Iinclude -L"$BUILT" -laclalloc -Wl,-rpath,"$BUILT" -o program
cc -shared -fPIC -Dchecked_alloc=my_alloc -Dchecked_free=my_free tests/cli/pluggable_allocator.c -o libplugin.so

aclalloc run --stacks --config trace=run.csv -- python train.py
aclalloc export run.csv --at 20 -o before.pickle
aclalloc export run.csv -o after.pickle
cp after.pickle snapshot.pickle
