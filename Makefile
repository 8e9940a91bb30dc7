CARGO ?= cargo
RELEASE := target/release

.PHONY: all demo test bench clean

all:
	$(CARGO) build --release --locked

demo: all
	rm -rf target/demo && mkdir -p target/demo
	$(CC) -g examples/leaky.c -o target/demo/leaky
	cd target/demo && LD_PRELOAD=../release/libheapprof.so ./leaky
	$(RELEASE)/heapprof top target/demo

test: all
	$(CARGO) test --workspace --locked

bench: all
	python3 bench/overhead.py

clean:
	$(CARGO) clean
