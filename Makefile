# docs/development.md describes these targets.

BUILD_FLAGS := -trimpath -tags embedguest

.PHONY: build install try test test-agents test-kubernetes test-native test-trixie test-vm lint bench soak fuzz engines-down release guests

# No test reads debugging information, which is a tenth of compiling. With the same flags, these share Go's cache.
test test-agents test-kubernetes test-native test-trixie: export GOFLAGS := -gcflags=all=-dwarf=false -ldflags=-w $(shell go env GOFLAGS 2>/dev/null)

build: guests
	CGO_ENABLED=0 go build $(BUILD_FLAGS) -o bin/hutch ./cmd/hutch

install: guests
	CGO_ENABLED=0 go install $(BUILD_FLAGS) ./cmd/hutch

try: build
	@scripts/try

test:
	@scripts/test

test-agents: build
	@scripts/test-agents

test-kubernetes:
	@scripts/test-kubernetes

test-native: build
	@scripts/test-native

test-trixie: build
	@scripts/test-trixie

test-vm: guests
	@scripts/test-vm

lint:
	@scripts/lint

bench: build
	@scripts/install-packages crun=crun runc=runc uidmap slirp4netns=slirp4netns
	@HUTCH_BENCH_BIN=bin/hutch scripts/with-engines go run -tags embedguest ./internal/test/bench $(BENCH)

soak:
	@scripts/soak

fuzz:
	@scripts/fuzz

engines-down:
	@scripts/engines-down

release: guests
	@scripts/release

guests:
	@command -v go >/dev/null || { echo 'error: install Go 1.26 or later, then try again' >&2; exit 1; }
	go run ./internal/sandbox/guestbin/generate
