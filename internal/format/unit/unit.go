// Package unit writes measurements for people. What was not measured is a dash.
package unit

import (
	"fmt"
	"strconv"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Dash stands for a value that was not measured.
const Dash = "–"

// Number writes a value with that many decimals, and a suffix.
func Number(v opt.Float, decimals int, suffix string) string {
	if !v.OK {
		return Dash
	}
	return strconv.FormatFloat(v.Value, 'f', decimals, 64) + suffix
}

// Percent writes a ratio.
func Percent(v opt.Float) string { return Number(v.Times(100), 0, "%") }

// Bytes writes a size in at most five columns, in powers of 1024: 512M, 38.4G.
func Bytes(v opt.Float) string {
	for _, prefix := range []string{"B", "K", "M", "G", "T"} {
		switch {
		case v.Value == 0:
			return Number(v, 0, "")
		case v.Value < 99.95 && prefix != "B":
			return Number(v, 1, prefix)
		case v.Value < 999.5:
			return Number(v, 0, prefix)
		}
		v.Value /= 1024
	}
	return Number(v, 0, "P")
}

// Rate writes bytes per second.
func Rate(v opt.Float) string {
	if !v.OK || v.Value == 0 {
		return Bytes(v)
	}
	return Bytes(v) + "/s"
}

// Watts writes a power.
func Watts(v opt.Float) string {
	if v.AtLeast(9999.5) {
		return Number(v.Times(1e-3), 1, "kW")
	}
	return Number(v, 0, "W")
}

// Celsius writes a temperature.
func Celsius(v opt.Float) string { return Number(v, 0, "°C") }

// Seconds writes a short time.
func Seconds(v opt.Float) string {
	switch {
	case v.Below(0.00995):
		return Number(v.Times(1000), 1, "ms")
	case v.Below(0.9995):
		return Number(v.Times(1000), 0, "ms")
	case v.Below(9.995):
		return Number(v, 2, "s")
	default:
		return Number(v, 1, "s")
	}
}

// Span writes a length of time briefly, such as 45s, 12m or 3h05m.
func Span(d time.Duration) string {
	switch s := int64(max(d, 0) / time.Second); {
	case s < 60:
		return fmt.Sprintf("%ds", s)
	case s < 3600:
		return fmt.Sprintf("%dm", s/60)
	case s < 86400:
		return fmt.Sprintf("%dh%02dm", s/3600, s/60%60)
	default:
		return fmt.Sprintf("%dd%02dh", s/86400, s/3600%24)
	}
}
