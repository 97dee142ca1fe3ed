package schema

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryMetricIsFoundByItsNameAndIndex(t *testing.T) {
	for i, m := range All {
		assert.Equal(t, i, m.Index, m.Name)
		assert.Same(t, m, Lookup(m.Name))
	}
}

func TestSwitches(t *testing.T) {
	off, err := Disabled(HWPower.Component, map[string]Switch{
		HWPower.Name: {Enabled: new(false)}, ProcessCPULimit.Name: {Enabled: new(true)}, HWEnergy.Name: {},
	})
	require.NoError(t, err)
	assert.True(t, off[HWPower.Index])
	assert.False(t, off[ProcessCPULimit.Index])
	assert.False(t, off[HWEnergy.Index], "unset means the default")

	for _, name := range []string{"hw.powr", GPUHealth.Name} {
		_, err = Disabled(HWPower.Component, map[string]Switch{name: {}})
		assert.ErrorContains(t, err, name)
	}
}
