package replay

import (
	"bytes"
	"fmt"
	"regexp"
)

func unreadFormat(name string) error {
	return fmt.Errorf("it is %s, which gpuproc does not read; %s", name, formats)
}

// binaryFormat names a file that is no text by its first bytes.
func binaryFormat(start []byte) string {
	for magic, name := range map[string]string{
		"PK\x03\x04": "a zip archive or an Excel workbook", "\xfd7zXZ": "compressed with xz",
		"BZh9": "compressed with bzip2", "SQLite format 3": "an SQLite database", "PAR1": "a Parquet file", "%PDF": "a PDF",
		"\x89PNG": "a picture", "\xff\xd8\xff": "a picture", "\xd0\xcf\x11\xe0": "an Excel workbook",
		"NVIDIA Tegra Profiler": "an Nsight report",
	} {
		if bytes.HasPrefix(start, []byte(magic)) {
			return name
		}
	}
	return ""
}

// otherFormats are those that people bring in place of a log that we read.
var otherFormats = []struct {
	line *regexp.Regexp
	name string
}{
	{regexp.MustCompile(`=NVSMI LOG=|^Attached GPUs +: \d`), "the text of nvidia-smi -q (add -x)"},
	{regexp.MustCompile(`^GPU \d+: .*\(UUID: `), "the list of nvidia-smi -L"},
	{regexp.MustCompile(`^\s+GPU0\s.*CPU Affinity`), "the matrix of nvidia-smi topo"},
	{regexp.MustCompile(`^\d+, (pwrDraw|gpuUtil|memUtil|procClk) *,`), "the output of nvidia-smi stats"},
	{regexp.MustCompile(`^\[\d+\] .*\| +\d+ ?('|°)C`), "the output of gpustat"},
	{regexp.MustCompile(`^│ NVITOP `), "the output of nvitop"},
	{regexp.MustCompile(`RAM \d+/\d+MB .*GR3D`), "the output of tegrastats"},
	{regexp.MustCompile(`ROCm System Management|AMD-SMI`), "a log of AMD's GPUs"},
	{regexp.MustCompile(`^\s*"resourceMetrics"`), "OTLP JSON that is spread over many lines (join each batch with jq -c)"},
	{regexp.MustCompile(`"resource(Logs|Spans)"`), "OTLP logs or traces"},
	{regexp.MustCompile(`"traceEvents"`), "a profiler's trace"},
	{regexp.MustCompile(`^\s*(\[\s*)?\{\s*("|$)`), "JSON other than a recording"},
	{regexp.MustCompile(`^# (HELP|TYPE) \w+ `), "Prometheus text without dcgm-exporter's metrics"},
	{regexp.MustCompile(`(?i)^\s*<(!doctype html|html)`), "a web page"},
}

func otherFormat(line []byte) string {
	for _, format := range otherFormats {
		if format.line.Match(line[:min(len(line), 256)]) {
			return format.name
		}
	}
	return ""
}
