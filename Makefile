CARGO ?= cargo

.PHONY: all test clean

all:
	$(CARGO) build --release --locked

test: all
	$(CARGO) test --workspace --locked

clean:
	$(CARGO) clean
