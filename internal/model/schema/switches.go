package schema

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Switch is the setting of one metric under a component's `metrics:` key.
type Switch struct {
	// Enabled switches the metric on or off. Unset means its default.
	Enabled *bool `mapstructure:"enabled"`
}

// Mask says, by Metric.Index, which metrics are switched off.
type Mask [len(All)]bool

// Disabled turns a component's `metrics:` settings into a Mask. It refuses
// names that the component does not emit.
func Disabled(component string, switches map[string]Switch) (Mask, error) {
	var mask Mask
	for _, m := range All {
		mask[m.Index] = m.Optional
	}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(switches)) {
		m := Lookup(name)
		if m == nil || m.Component != component {
			errs = append(errs, fmt.Errorf("metrics: %s has no metric %q; use one of %s", component, name, strings.Join(Of(component), ", ")))
			continue
		}
		if enabled := switches[name].Enabled; enabled != nil {
			mask[m.Index] = !*enabled
		}
	}
	return mask, errors.Join(errs...)
}

// Of returns the names of a component's metrics.
func Of(component string) (names []string) {
	for _, m := range All {
		if m.Component == component {
			names = append(names, m.Name)
		}
	}
	return names
}
