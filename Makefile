CARGO ?= cargo
RELEASE := target/release

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib

# The command finds the library beside it, so it need not compile a second one to carry: see crates/cli/build.rs.
export HEAPPROF_EMBED ?=

.PHONY: all demo test bench install dist clean

all:
	$(CARGO) build --release --locked

demo: all
	rm -rf target/demo && mkdir -p target/demo
	$(CC) -g examples/leaky.c -o target/demo/leaky
	cd target/demo && LD_PRELOAD=../release/libheapprof.so ./leaky
	$(RELEASE)/heapprof top target/demo

test: all
	$(CARGO) test --workspace --locked --no-fail-fast

bench: all
	python3 bench/instructions.py
	python3 bench/peers.py
	python3 bench/footprint.py
	python3 bench/leak_check.py
	python3 bench/reports.py

# Under sudo, cargo is seldom on the path, and would leave files of root's in target/.
install: $(if $(SUDO_USER),,all)
	DESTDIR="$(DESTDIR)" PREFIX="$(PREFIX)" LIBDIR="$(LIBDIR)" scripts/install.sh

dist: all
	scripts/dist.sh

clean:
	$(CARGO) clean
