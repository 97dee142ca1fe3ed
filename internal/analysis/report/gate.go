package report

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Rule is a condition of --fail-if.
type Rule struct {
	// Key is one of the cost or the summary.
	Key string

	text, operator string
	limit          float64
	// baseline is the earlier report, if the limit is relative to it.
	baseline *Report
}

// Gate is the outcome of a rule.
type Gate struct {
	Rule   string `json:"rule"`
	Failed bool   `json:"failed"`
	Text   string `json:"text"`
}

var rulePattern = regexp.MustCompile(`^\s*(\w+)\s*([<>]=?)?\s*([+-]?)\s*([\d.]+(?:[eE][+-]?\d+)?)\s*(%?)\s*$`)

// ParseRule reads KEY>VALUE or KEY<VALUE. A value such as +10% is relative to old, which is nil without --compare.
func ParseRule(text string, old *Report) (Rule, error) {
	const forms = "use KEY>VALUE or KEY<VALUE, or with --compare KEY>+10% or KEY<-10%, in quotes so that the shell leaves it alone"
	parts := rulePattern.FindStringSubmatch(text)
	if parts == nil {
		return Rule{}, fmt.Errorf("%q is no rule; %s", text, forms)
	}
	rule, sign := Rule{Key: strings.ToLower(parts[1]), text: strings.Join(strings.Fields(text), ""), operator: parts[2]}, parts[3]
	number, err := strconv.ParseFloat(sign+parts[4], 64)
	isPercent := parts[5] != ""
	isRelative := isPercent && sign != ""
	if isRelative && rule.operator == "" {
		rule.operator = map[string]string{"+": ">", "-": "<"}[sign]
	}
	switch {
	case err != nil || rule.operator == "":
		return rule, fmt.Errorf("%q is no rule; %s", text, forms)
	case !slices.Contains(Keys(), rule.Key):
		return rule, fmt.Errorf("%q is no key of the cost or the summary; use one of %s", parts[1], strings.Join(Keys(), ", "))
	case isRelative && old == nil:
		return rule, fmt.Errorf("%q is relative to an earlier run; add --compare FILE", text)
	case isRelative && old.coversOtherTime(rule.Key):
		return rule, fmt.Errorf("in the report of --compare, which is of version %d, %s leaves out start-up and rest; "+
			"make that report again, from its recording if there is one, or give a fixed limit", old.Version, rule.Key)
	case isRelative && !old.value(rule.Key).OK:
		return rule, fmt.Errorf("the report of --compare has no %s; compare with one that has, or give a fixed limit", rule.Key)
	case isRelative:
		rule.limit, rule.baseline = old.value(rule.Key).Value*(1+number/100), old
	case isPercent && !IsRatio(rule.Key):
		return rule, fmt.Errorf("%q has a percentage without a sign; %s", text, forms)
	case isPercent:
		rule.limit = number / 100
	case IsRatio(rule.Key) && number > 1:
		return rule, fmt.Errorf("%s runs from 0 to 1; write %g or %g%%", rule.Key, number/100, number)
	default:
		rule.limit = number
	}
	return rule, nil
}

func (p *Period) value(key string) opt.Float { return p.Cost.Get(key).Or(p.Summary.Get(key)) }

// Check adds the outcome of each rule to the report, and returns those that failed.
func (r *Report) Check(rules []Rule) (failed []Gate) {
	for _, rule := range rules {
		gate := rule.check(r)
		r.Gates = append(r.Gates, gate)
		if gate.Failed {
			failed = append(failed, gate)
		}
	}
	return failed
}

// check fails a value that is absent or partial, because nothing shows that the run kept to the limit.
func (rule *Rule) check(r *Report) Gate {
	v, gate := r.value(rule.Key), Gate{Rule: rule.text, Failed: true}
	switch {
	case !v.OK && r.Absent[rule.Key] != "":
		gate.Text = fmt.Sprintf("%s is absent: %s", rule.Key, r.Absent[rule.Key])
	case !v.OK:
		gate.Text = rule.Key + " is absent from this kind of run"
	case slices.Contains(r.Partial, rule.Key):
		gate.Text = fmt.Sprintf("%s is %.6g, but partial, so it cannot be judged", rule.Key, v.Value)
	case rule.baseline != nil && slices.Contains(rule.baseline.Partial, rule.Key):
		gate.Text = fmt.Sprintf("%s is partial in the earlier report, so it cannot be judged", rule.Key)
	default:
		gate.Failed = rule.holds(v.Value)
		value := strings.Join(append([]string{fmt.Sprintf("%.6g", v.Value)}, r.Of(rule.Key)...), ", ")
		gate.Text = fmt.Sprintf("%s is %s, and the limit is %.6g", rule.Key, value, rule.limit)
	}
	return gate
}

func (rule *Rule) holds(v float64) bool {
	// The JSON has 12 digits, and a run must not differ from its own.
	if math.Abs(v-rule.limit) <= 1e-9*math.Abs(rule.limit) {
		return strings.HasSuffix(rule.operator, "=")
	}
	return (v > rule.limit) == strings.HasPrefix(rule.operator, ">")
}
