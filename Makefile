# Everything here needs only Go, make and a C compiler, unless a target says otherwise.
# The nearest tag, or else the manifest's version with the commit.
VERSION ?= $(shell git describe --tags --dirty 2>/dev/null | sed 's/^v//' | grep . || \
	echo $$(sed -n 's/^  version: //p' builder-config.yaml)$$(git describe --always --dirty 2>/dev/null | sed 's/^/+g/; s/-/./'))
PREFIX ?= /usr/local
BIN ?= bin
SCENARIO ?= testdata/scenarios/demo.yaml
BENCH ?= .
CONFIG ?= configs/default.yaml

OCB := .tools/builder-v0.165.0/builder
NFPM := .tools/nfpm-v2.46.3/nfpm
MDATAGEN := .tools/mdatagen
LINT := .tools/golangci-lint-v2.15.0/golangci-lint

# ocb compiles with -trimpath; the same flags everywhere share one build cache.
export GOFLAGS := -trimpath -buildvcs=false
export CGO_ENABLED := 1
export CGO_CFLAGS := -O2 -g -Wno-deprecated-declarations

SOURCES := go.mod go.sum deploy/mask-errors.sed deploy/prometheus/alerts.yml build/version $(shell find cmd internal receiver processor exporter connector extension -type f -not -name '*_test.go' -not -name '*.md')
CONDA_ARCH := $(patsubst x86_64,64,$(shell uname -m))
COMPONENTS := receiver/gpuprocreceiver processor/gpuclassifyprocessor receiver/inferencereceiver connector/nemopayloadconnector exporter/gpudashboardexporter

.PHONY: build install dist dist-test servers-test cluster-test run demo demo-cluster test test-fast race-binaries ci-tools conformance fuzz bench gpu-check lint generate clean FORCE
.DELETE_ON_ERROR:

build: $(BIN)/otelcol-gpu $(BIN)/gpuproc

install: build
	scripts/stage $(BIN) $(DESTDIR)$(PREFIX) $(PREFIX)

# conda-forge's compiler and glibc 2.17 make binaries that run on old clusters. It needs micromamba.
# With DIST_CC=cc they need this machine's glibc instead.
DIST_CC ?= $(CURDIR)/.tools/cc/bin/$(shell uname -m)-conda-linux-gnu-gcc
WHEEL ?= $(if $(findstring .tools/cc,$(DIST_CC)),.tools/wheel/bin/wheel)
dist: $(NFPM) $(if $(findstring .tools/cc,$(DIST_CC)),.tools/cc .tools/wheel)
	rm -rf build/release dist/gpuproc*
	CC=$(DIST_CC) $(MAKE) build BIN=build/release
	scripts/package build/release $(VERSION) $(NFPM) $(WHEEL)

# Installs the packages and a clone, checks the unit, the chart and the release workflow, and pushes to current servers.
# It needs root, rpm, systemd and helm.
dist-test: dist build bin/otelcol-gpu-k8s .tools/old-pip .tools/trackers .tools/actionlint .tools/servers/prometheus .tools/servers/victoria-metrics
	scripts/test-deps
	PATH=$(CURDIR)/.tools/actionlint/bin:$$PATH actionlint .github/workflows/*.yml
	go test -tags dist -count=1 -v -timeout 30m ./test/dist
	go test -tags dist -count=1 -v -run 'Pushed|PrometheusKeeps' ./test/fleet

# Asks the current releases of Prometheus, VictoriaMetrics and Thanos what `make test` asks Debian's servers.
SERVERS := prometheus victoria-metrics thanos
servers-test: build $(SERVERS:%=.tools/servers/%)
	scripts/test-deps
	PATH=$(CURDIR)/.tools/servers:$$PATH GPUPROC_SERVERS='$(SERVERS)' go test -count=1 -timeout 30m ./test/job ./test/accounting ./test/e2e \
		-run 'OneAnswer|EveryKindOnRealServers|GapsRestartsAndEdges|OfOneIDAreKeptApart|ListedByWaste'

# Runs the chart on a real Kubernetes and the .deb under a live systemd, each in namespaces of its own.
# It needs root on Debian, cgroup v1, micromamba, and the packages that `make dist` has written.
cluster-test: bin/otelcol-gpu-k8s bin/gpuproc .tools/kubernetes
	go test -tags dist -count=1 -v -timeout 30m ./test/cluster

run: bin/otelcol-gpu
	@echo "With the default configuration, metrics are at http://$${GPUPROC_LISTEN:-localhost:9464}/metrics"
	bin/otelcol-gpu --config $(CONFIG)

demo: bin/otelcol-gpu bin/gpusim
	@echo "With the default configuration, metrics are at http://$${GPUPROC_LISTEN:-localhost:9464}/metrics"
	GPUPROC_INTERVAL=$${GPUPROC_INTERVAL:-1s} bin/gpusim $(SCENARIO) bin/otelcol-gpu --config $(CONFIG)

# It takes a Prometheus that is installed, or that `make test` has fetched, and otherwise builds one.
PROMETHEUS ?= $(or $(shell command -v prometheus),$(wildcard .tools/usr/bin/prometheus),.tools/servers/prometheus)
DEMO_LISTEN ?= localhost:9490
demo-cluster: bin/gpuproc bin/gpusim-cluster $(PROMETHEUS)
	bin/gpusim-cluster $(PROMETHEUS) $(DEMO_LISTEN)

# Every test, with the race detector in the tests and in the binaries that they drive. docs/testing.md has the details.
test: race-binaries
	scripts/test-deps
	scripts/test build/race $(TESTFLAGS)

# The packages' own tests, which need no network, root or built binary.
# The two packages that mostly wait for the simulated driver start first, and the others run meanwhile.
test-fast:
	go test -short -p 4 $(TESTFLAGS) ./internal/device/nvidia/nvmlsource ./internal/cli/doctor $$(go list ./... | grep -v '/gpuproc/test/')

race-binaries: $(OCB)
	$(MAKE) BIN=build/race GOFLAGS='$(GOFLAGS) -race' $(addprefix build/race/,otelcol-gpu gpuproc gpusim gpusim-cluster gpucheck)

# What .ci/run needs after the tests.
ci-tools: build $(LINT) $(NFPM) .tools/cc .tools/wheel .tools/old-pip .tools/trackers .tools/python-lint .tools/actionlint .tools/helm .tools/kubernetes bin/otelcol-gpu-k8s $(SERVERS:%=.tools/servers/%)

RUNS ?= $(wildcard $(DATA)/../runs)
conformance: build
	@test -d "$(DATA)" || { echo "Give the directory of captures: make conformance DATA=dir RUNS=dir" >&2; exit 2; }
	GPUPROC_DATA=$(abspath $(DATA)) GPUPROC_RUNS=$(abspath $(RUNS)) go test -tags conformance -count=1 -parallel 4 -v ./test/conformance

# Each fuzz target gets a fixed number of inputs on top of its seeds. FUZZTIME=5m looks further.
FUZZTIME ?= 20000x
fuzz:
	grep -roE --include='*_test.go' '^func Fuzz\w+' internal receiver processor exporter connector extension | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) ./$$(dirname $$file) || exit 1; \
	done

# BENCH picks benchmarks by name, and PEER replaces the Python baseline, which needs micromamba.
# NVITOP_PYTHON names a Python that has nvitop-exporter, to run beside that. BENCH_SCALE=0.1 shortens every wait, to try the benchmarks out.
# The binaries are first dropped from the page cache: Linux can keep a file that was just written
# in large pages, and then counts all of it as resident.
bench: build bin/gpusim bin/otelcol-floor .tools/trackers $(if $(PEER),,.tools/python)
	scripts/build-commit 34e947e
	for file in $$(find bin build/34e947e/bin -type f 2>/dev/null); do \
		sync $$file && dd if=$$file iflag=nocache count=0 status=none || exit 1; \
	done
	go test -p 1 -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 90m ./test/bench
	go test -p 1 -run '^$$' -bench '$(BENCH)' -timeout 60m $$(grep -rl --include='*_test.go' '^func Benchmark' \
		internal receiver processor exporter connector extension test/python | xargs dirname | sort -u | sed 's,^,./,')

gpu-check: bin/otelcol-gpu bin/gpucheck
	mkdir -p dist
	tar -czf dist/gpu-check.tar.gz --transform 's,^bin,gpu-check,' $^
	@ls -lh dist/gpu-check.tar.gz
	@echo "On the GPU host: tar -xzf gpu-check.tar.gz && gpu-check/gpucheck"

# tsc needs Node, and ruff and mypy come through micromamba.
# golangci-lint's cache, and with -trimpath Go's cache of cgo output, hold the paths of whichever checkout came first,
# and the linters fail once that one is gone. So they share neither.
lint: $(LINT) .tools/python-lint
	GOFLAGS=-buildvcs=false go vet -tags conformance,dist ./...
	GOFLAGS=-buildvcs=false GOLANGCI_LINT_CACHE="$(CURDIR)/build/lint-cache$(CURDIR)" $(LINT) run ./...
	npx --yes --package typescript@7.1.2 tsc -p exporter/gpudashboardexporter/web
	.tools/python-lint/bin/ruff check --no-cache .
	cd python && ../.tools/python-lint/bin/mypy --cache-dir ../build/mypy

# mdatagen's metrics builder has no staleness markers and no start time per point, so
# only its reference page, status and tests are kept. internal/otlp/series writes the points.
generate: $(MDATAGEN)
	mkdir -p build
	for c in $(COMPONENTS); do \
		(cd $$c && ../../$(MDATAGEN) metadata.yaml && cd internal/metadata && \
		rm -rf generated_metrics* generated_config* generated_resource* config.schema.yaml testdata) || exit 1; \
	done
	go run ./internal/model/schema/gen $(COMPONENTS:%=%/metadata.yaml) > build/generated.go.new
	mv build/generated.go.new internal/model/schema/generated.go

clean:
	rm -rf bin build dist

build/version: FORCE
	@mkdir -p build
	@echo $(VERSION) | cmp -s - $@ || echo $(VERSION) > $@

# $(call ocb,NAME,SED) builds a collector from the manifest, as a sed script has changed it.
define ocb
	mkdir -p $(@D)
	sed -e 's,^  version: .*,  version: $(VERSION),; s,build/otelcol-gpu,build/$(1),' $(2) builder-config.yaml > build/$(1).yaml
	$(OCB) --config build/$(1).yaml --skip-compilation
	sed -i -f deploy/mask-errors.sed build/$(1)/main.go
	$(OCB) --config build/$(1).yaml --skip-generate --skip-get-modules
	mv build/$(1)/otelcol-gpu $@
endef

$(BIN)/otelcol-gpu: $(OCB) builder-config.yaml $(SOURCES)
	$(call ocb,$(if $(findstring -race,$(GOFLAGS)),otelcol-race,otelcol-gpu))

# Kubernetes' client is as large as all the rest, so only this collector has it.
$(BIN)/otelcol-gpu-k8s: $(OCB) builder-config.yaml deploy/builder-k8s.sed $(SOURCES)
	$(call ocb,k8s,-f deploy/builder-k8s.sed)

$(BIN)/otelcol-floor: $(OCB) builder-config.yaml $(wildcard test/bench/floorreceiver/*) $(SOURCES)
	$(call ocb,floor,-e '/^receivers:/r test/bench/floorreceiver/builder.yaml')

.tools/cc:
	micromamba create -q -y -p $(CURDIR)/$@ -c conda-forge gcc_impl_linux-$(CONDA_ARCH)=13 sysroot_linux-$(CONDA_ARCH)=2.17

.tools/kubernetes:
	scripts/cluster-deps $(CURDIR)/$@ || { rm -rf $@; exit 1; }

.tools/helm:
	micromamba create -q -y -p $(CURDIR)/$@ -c conda-forge kubernetes-helm

.tools/wheel:
	micromamba create -q -y -p $(CURDIR)/$@ -c conda-forge python=3.12 pip wheel twine

# The Python and the pip of Ubuntu 20.04.
.tools/old-pip:
	micromamba create -q -y -p $(CURDIR)/$@ -c conda-forge python=3.8 pip=20.0.2

.tools/trackers:
	micromamba create -q -y -p $(CURDIR)/$@ -c conda-forge python=3.12 pytorch-cpu lightning transformers accelerate \
		tensorboard wandb=0.25 ipykernel jupyter_client

.tools/python-lint:
	micromamba create -q -y -p $(CURDIR)/$@ -c conda-forge python=3.12 ruff=0.16 mypy=1.20

.tools/actionlint:
	micromamba create -q -y -p $(CURDIR)/$@ -c conda-forge actionlint=1.7 shellcheck

.tools/python:
	micromamba create -q -y -p $(CURDIR)/$@ -c conda-forge python=3.12 psutil nvidia-ml-py

$(BIN)/%: $(SOURCES)
	go build -ldflags '-s -w -X main.version=$(VERSION)' -o $@ ./cmd/$*
	touch $@

$(OCB):
	GOBIN=$(CURDIR)/$(@D) go install go.opentelemetry.io/collector/cmd/builder@v0.165.0

$(NFPM):
	GOBIN=$(CURDIR)/$(@D) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.46.3

.tools/servers/prometheus:
	GOBIN=$(CURDIR)/$(@D) go install -tags remove_all_sd github.com/prometheus/prometheus/cmd/prometheus@v0.316.0

.tools/servers/victoria-metrics:
	GOBIN=$(CURDIR)/$(@D) go install github.com/VictoriaMetrics/VictoriaMetrics/app/victoria-metrics@v1.151.0

# Thanos' go.mod has replace lines, which `go install` refuses, so it is built in a copy of its module.
.tools/servers/thanos:
	mkdir -p $(@D) && rm -rf $@.src
	cp -R --no-preserve=mode "$$(cd / && go mod download -json github.com/thanos-io/thanos@v0.42.4 | sed -n 's/.*"Dir": "\(.*\)".*/\1/p')" $@.src
	cd $@.src && GOWORK=off go build -mod=mod -tags slicelabels -o ../thanos ./cmd/thanos
	rm -rf $@.src

$(LINT):
	GOBIN=$(CURDIR)/$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

# mdatagen's own go.mod has replace lines, which `go install` refuses.
$(MDATAGEN): tools/go.mod
	mkdir -p build
	cd tools && go build -o ../$@ go.opentelemetry.io/collector/cmd/mdatagen
