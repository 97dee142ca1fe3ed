package main

import (
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNumbersAsPeopleTypeThem(t *testing.T) {
	for _, c := range []struct{ flag, typed, value, refusal string }{
		{"price", "2,50", "2.5", ""}, {"price", "$2.50", "2.5", ""}, {"price", "2,5 €/h", "2.5", ""}, {"price", "0,125", "0.125", ""},
		{"price", "2_50", "", `--price "2_50" is no price`}, {"price", "1,250", "", "thousands"}, {"price", "NaN", "", "no price"},
		{"speed", "0x10", "", "no plain number"}, {"limit", "010", "10", ""}, {"limit", "1_0", "", "no whole number"},
		{"duration", "1,5 min", "1m30s", ""}, {"duration", "2d", "48h0m0s", ""}, {"duration", "60", "", "give it a unit"},
		{"pid", "41 42", "[41,42]", ""}, {"pid", "python", "", "no list of whole numbers"},
	} {
		cmd := &cobra.Command{}
		flags := cmd.Flags()
		_, _, _, _, _ = flags.Float64("price", 0, ""), flags.Float64("speed", 0, ""), flags.Int("limit", 0, ""),
			flags.Duration("duration", 0, ""), flags.UintSlice("pid", nil, "")
		readNumbersAsTyped(cmd)
		err := flags.Parse([]string{"--" + c.flag, c.typed})
		if c.refusal != "" {
			assert.ErrorContains(t, inPlainWords(err), c.refusal, c.typed)
			continue
		}
		require.NoError(t, err, c.typed)
		assert.Equal(t, c.value, flags.Lookup(c.flag).Value.String())
	}
}

func TestPricesByModelAsPeopleTypeThem(t *testing.T) {
	for typed, want := range map[string]string{"2,50": "2.50", "$1, A100=1,5 €/h,5090=2": "1, A100=1.5,5090=2", "H100=1,250": "H100="} {
		assert.Equal(t, want, respellPrices(typed))
	}
}
