# Everything here needs only Go, make and a C compiler, unless a target says otherwise.
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
SCENARIO ?= testdata/scenarios/demo.yaml
BENCH ?= .
CONFIG ?= configs/default.yaml

OCB := .tools/builder-v0.165.0/builder
MDATAGEN := .tools/mdatagen
LINT := .tools/golangci-lint-v2.15.0/golangci-lint

# ocb compiles with -trimpath; the same flags everywhere share one build cache.
export GOFLAGS := -trimpath -buildvcs=false
export CGO_ENABLED := 1
export CGO_CFLAGS := -O2 -g -Wno-deprecated-declarations

SOURCES := go.mod go.sum $(shell find cmd internal receiver processor exporter connector -type f -not -name '*_test.go' -not -name '*.md')
COMPONENTS := receiver/gpuprocreceiver processor/gpuclassifyprocessor receiver/inferencereceiver connector/nemopayloadconnector exporter/gpudashboardexporter

.PHONY: build run demo test conformance fuzz bench gpu-check lint generate clean
.DELETE_ON_ERROR:

build: bin/otelcol-gpu bin/gpuproc

run: bin/otelcol-gpu
	@echo "With the default configuration, metrics are at http://$${GPUPROC_LISTEN:-localhost:9464}/metrics"
	bin/otelcol-gpu --config $(CONFIG)

demo: bin/otelcol-gpu bin/gpusim
	@echo "With the default configuration, metrics are at http://$${GPUPROC_LISTEN:-localhost:9464}/metrics"
	GPUPROC_INTERVAL=$${GPUPROC_INTERVAL:-1s} bin/gpusim $(SCENARIO) bin/otelcol-gpu --config $(CONFIG)

# Tests mostly wait, so more of them run at once than there are cores.
test: build bin/gpusim bin/gpucheck
	scripts/test-deps
	go test -race -count=1 -p 1 -parallel 4 -timeout 30m $(TESTFLAGS) ./...

conformance: bin/gpuproc
	@test -d "$(DATA)" || { echo "Give the directory of captures: make conformance DATA=dir" >&2; exit 2; }
	GPUPROC_DATA=$(abspath $(DATA)) go test -tags conformance -count=1 -v ./test/conformance

# Each fuzz target gets a fixed number of inputs on top of its seeds.
fuzz:
	grep -roE --include='*_test.go' '^func Fuzz\w+' internal | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name$$" -fuzztime 20000x ./$$(dirname $$file) || exit 1; \
	done

# BENCH picks benchmarks by name, and PEER replaces the Python baseline, which needs micromamba.
bench: build bin/gpusim bin/otelcol-floor $(if $(PEER),,.tools/python)
	go test -p 1 -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 60m ./test/bench
	go test -run '^$$' -bench '$(BENCH)' ./internal/proc

gpu-check: bin/otelcol-gpu bin/gpucheck
	mkdir -p dist
	tar -czf dist/gpu-check.tar.gz --transform 's,^bin,gpu-check,' $^
	@ls -lh dist/gpu-check.tar.gz
	@echo "On the GPU host: tar -xzf gpu-check.tar.gz && gpu-check/gpucheck"

# tsc needs Node.
lint: $(LINT)
	go vet -tags conformance ./...
	$(LINT) run ./...
	npx --yes --package typescript@7.1.2 tsc -p exporter/gpudashboardexporter/web

# mdatagen's metrics builder has no end markers and no start time per point, so
# only its reference page, status and tests are kept. internal/series writes the points.
generate: $(MDATAGEN)
	mkdir -p build
	for c in $(COMPONENTS); do \
		(cd $$c && ../../$(MDATAGEN) metadata.yaml && cd internal/metadata && \
		rm -rf generated_metrics* generated_config* generated_resource* config.schema.yaml testdata) || exit 1; \
	done
	go run ./internal/schema/gen $(COMPONENTS:%=%/metadata.yaml) > build/generated.go.new
	mv build/generated.go.new internal/schema/generated.go

clean:
	rm -rf bin build dist

bin/otelcol-gpu: $(OCB) builder-config.yaml $(SOURCES)
	mkdir -p bin build
	$(OCB) --config builder-config.yaml
	mv build/otelcol-gpu/otelcol-gpu $@

# The distribution with one more receiver, which emits constant points.
bin/otelcol-floor: bin/otelcol-gpu test/bench/floorreceiver/floor.go
	sed -e 's,build/otelcol-gpu,build/floor,' \
		-e 's,^receivers:,&\n  - {gomod: github.com/gpuproc/gpuproc v0.0.0\, import: github.com/gpuproc/gpuproc/test/bench/floorreceiver\, path: .},' \
		builder-config.yaml > build/floor.yaml
	$(OCB) --config build/floor.yaml
	mv build/floor/otelcol-gpu $@

.tools/python:
	micromamba create -q -y -p $(CURDIR)/$@ -c conda-forge python=3.12 psutil nvidia-ml-py

bin/%: $(SOURCES)
	go build -ldflags '-s -w -X main.version=$(VERSION)' -o $@ ./cmd/$*
	touch $@

$(OCB):
	GOBIN=$(CURDIR)/$(@D) go install go.opentelemetry.io/collector/cmd/builder@v0.165.0

$(LINT):
	GOBIN=$(CURDIR)/$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

# mdatagen's own go.mod has replace lines, which `go install` refuses.
$(MDATAGEN): tools/go.mod
	mkdir -p build
	cd tools && go build -o ../$@ go.opentelemetry.io/collector/cmd/mdatagen
