// Package probe asks NVML directly and keeps every answer as it came, with its return code and duration. Apart from
// go-nvml it shares no code with the collector, so its answers can correct both that and the simulated driver.
package probe

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Symbols whose answers the hardware check looks at. Those for fields and GPM metrics have one answer per id.
const (
	ComputeProcesses = "nvmlDeviceGetComputeRunningProcesses"
	MPSProcesses     = "nvmlDeviceGetMPSComputeRunningProcesses"
	ProcessUsage     = "nvmlDeviceGetProcessUtilization"
	ProcessUsageInfo = "nvmlDeviceGetProcessesUtilizationInfo"
	Energy           = "nvmlDeviceGetTotalEnergyConsumption"
	Fields           = "nvmlDeviceGetFieldValues"
	PCIeThroughput   = "nvmlDeviceGetPcieThroughput"
	GPMSupport       = "nvmlGpmQueryDeviceSupport"
	GPMSample        = "nvmlGpmSampleGet"
	GPMMetrics       = "nvmlGpmMetricsGet"
)

// Answer is the result of one driver call.
type Answer struct {
	// Step is the part of the hardware check in which the call was made.
	Step   string    `json:"step,omitempty"`
	At     time.Time `json:"at"`
	Symbol string    `json:"symbol"`
	// Argument is what tells the call from others of its symbol, such as a field's id.
	Argument string `json:"argument,omitempty"`
	// Instance names the MIG instance that was asked, if it was one.
	Instance string `json:"instance,omitempty"`
	// Return is NVML's return code: 0 for success, and 13 for a symbol that the library lacks.
	Return int             `json:"return"`
	Took   time.Duration   `json:"nanoseconds"`
	Value  json.RawMessage `json:"value,omitempty"`
}

// Field is the value of an answer about one field.
type Field struct {
	Number float64 `json:"number"`
	// Type is NVML's value type, and Bytes all eight bytes of the value in hexadecimal.
	Type        uint32 `json:"type"`
	Bytes       string `json:"bytes"`
	Timestamp   int64  `json:"timestamp"`
	LatencyUsec int64  `json:"latency_usec"`
}

// Usage is one process's entry in an answer about utilization.
type Usage struct {
	Pid       uint32
	TimeStamp uint64
	SmUtil    uint32
}

// Answers are in the order of the calls.
type Answers []Answer

// Of returns the physical GPU's answers to one call.
func (as Answers) Of(symbol, argument string) Answers {
	return slices.DeleteFunc(slices.Clone(as), func(a Answer) bool {
		return a.Symbol != symbol || a.Argument != argument || a.Instance != ""
	})
}

// Succeeded leaves out the calls that failed.
func (as Answers) Succeeded() Answers {
	return slices.DeleteFunc(slices.Clone(as), func(a Answer) bool { return a.Return != 0 })
}

// Codes lists the return codes that occur, such as "0, 6".
func (as Answers) Codes() string {
	var codes []string
	for _, a := range as {
		if code := fmt.Sprint(a.Return); !slices.Contains(codes, code) {
			codes = append(codes, code)
		}
	}
	if len(codes) == 0 {
		return "none"
	}
	return strings.Join(codes, ", ")
}

// Timed is an answer's value and when it was given.
type Timed[T any] struct {
	At    time.Time
	Value T
}

// Values decodes the successful answers, leaving out any that is not a T, such as a NaN.
func Values[T any](as Answers) (values []Timed[T]) {
	for _, a := range as.Succeeded() {
		v := Timed[T]{At: a.At}
		if json.Unmarshal(a.Value, &v.Value) == nil {
			values = append(values, v)
		}
	}
	return values
}
