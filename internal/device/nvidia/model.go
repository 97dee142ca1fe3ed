package nvidia

import (
	"regexp"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Model holds what is known of a GPU model without asking its driver.
type Model struct {
	// maxTemperature is the maximum operating temperature in °C.
	maxTemperature float64
	pcieGeneration float64
	// ratedMHz is the SM clock at which the tensor cores' peak is rated, or 0 if that is unknown.
	ratedMHz    float64
	wiredNVLink bool
}

// models is searched in order. The H100's and H200's rated clocks lie below their boost clocks: they are the ones
// that give the published 989 and 756 dense BF16 TFLOPS. The others are the devices' maxima.
var models = []struct {
	name *regexp.Regexp
	Model
}{
	{modelName(`A100`), Model{maxTemperature: 85, pcieGeneration: 4, ratedMHz: 1410}},
	{modelName(`H100[ -]PCIe`), Model{maxTemperature: 87, pcieGeneration: 5, ratedMHz: 1620}},
	{modelName(`H100[ -]NVL`), Model{maxTemperature: 87, pcieGeneration: 5}},
	{modelName(`H100`), Model{maxTemperature: 87, pcieGeneration: 5, ratedMHz: 1830}},
	{modelName(`H200[ -]NVL`), Model{maxTemperature: 85, pcieGeneration: 5}},
	{modelName(`H200`), Model{maxTemperature: 85, pcieGeneration: 5, ratedMHz: 1830}},
	{modelName(`B200`), Model{maxTemperature: 88, pcieGeneration: 5, ratedMHz: 1965}},
	{modelName(`GB200`), Model{maxTemperature: 87, pcieGeneration: 5, ratedMHz: 2062}},
	{modelName(`L40S`), Model{maxTemperature: 88, pcieGeneration: 4}},
}

// otherModel takes the middle of the known temperature limits, which lies below every known shutdown temperature.
var otherModel = Model{maxTemperature: 87, pcieGeneration: 5}

// modelName matches whole words, since an RTX A1000 is no A100 and a GH200 no H200.
func modelName(pattern string) *regexp.Regexp { return regexp.MustCompile(`(?i)\b` + pattern + `\b`) }

// ModelNamed returns the model that the driver calls name, such as "NVIDIA H100 80GB HBM3".
func ModelNamed(name string) Model {
	model := otherModel
	for _, m := range models {
		if m.name.MatchString(name) {
			model = m.Model
			break
		}
	}
	model.wiredNVLink = module.MatchString(name) && !card.MatchString(name)
	return model
}

// module matches the models that sit on a baseboard, and card their namesakes for a slot.
var module, card = modelName(`(SXM\d?|HBM3e?|H200?|H800|G?B[23]00)`), modelName(`(PCIe|NVL)`)

// RatedClock returns the SM clock in Hz at which the model's peak FLOPS are rated, if it is known.
func (m Model) RatedClock() opt.Float { return opt.Float{Value: m.ratedMHz * 1e6, OK: m.ratedMHz > 0} }
