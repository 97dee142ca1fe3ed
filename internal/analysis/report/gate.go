package report

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
)

// Rule is a condition of --fail-if.
type Rule struct {
	// Key is one of ruleKeys, or causeKey.
	Key string

	text, stage, operator string
	limit                 float64
	// before is the earlier report's value, if the limit is relative to it.
	before markedValue
	causes []string
}

// Gate is the outcome of a rule.
type Gate struct {
	Rule   string `json:"rule"`
	Failed bool   `json:"failed"`
	Text   string `json:"text"`
}

const causeKey = "cause"

var (
	rulePattern  = regexp.MustCompile(`^\s*(?:(.*\S)\s*:)?\s*([\w.]+)\s*([<>]=?)?\s*([+-]?)\s*([\d.]+(?:[eE][+-]?\d+)?)\s*(%|[KMGT]i?B)?\s*$`)
	causePattern = regexp.MustCompile(`(?i)^\s*(?:limit\.)?cause\s*(!=|==?)([\w\s,]+)$`)
)

func ruleKeys() []string {
	keys := append(Keys(), PeakVRAMKey)
	for part := range judge.NumParts {
		keys = append(keys, BudgetPrefix+part.String())
	}
	for _, key := range SummaryKeys {
		keys = append(keys, ClientPrefix+key)
	}
	return keys
}

// ParseRule reads [STAGE:]KEY>VALUE, the same with <, or cause=NAME. A value such as +10% is relative to old,
// which is nil without --compare.
func ParseRule(text string, old *Report) (Rule, error) {
	const forms = "use KEY>VALUE, KEY<VALUE or cause!=NAME, or with --compare KEY>+10% or KEY<-10%, " +
		"in quotes so that the shell leaves it alone"
	if parts := causePattern.FindStringSubmatch(text); parts != nil {
		return parseCauseRule(parts[1], parts[2])
	}
	parts := rulePattern.FindStringSubmatch(text)
	if parts == nil {
		return Rule{}, fmt.Errorf("%q is no rule; %s", text, forms)
	}
	key := strings.Replace(strings.ToLower(parts[2]), "client.", ClientPrefix, 1)
	rule, sign, suffix := Rule{stage: parts[1], Key: key, operator: parts[3]}, parts[4], parts[6]
	rule.text = rule.qualified(strings.Join(parts[2:], ""))
	number, err := strconv.ParseFloat(sign+parts[5], 64)
	isPercent := suffix == "%"
	isRelative := isPercent && sign != ""
	if isRelative && rule.operator == "" {
		rule.operator = map[string]string{"+": ">", "-": "<"}[sign]
	}
	switch {
	case err != nil || rule.operator == "":
		return rule, fmt.Errorf("%q is no rule; %s", text, forms)
	case !slices.Contains(ruleKeys(), rule.Key):
		return rule, fmt.Errorf("%q is no key of the cost or the summary; use one of %s, %s, budget.PART such as budget.data_loading, "+
			"or client_KEY, and STAGE:KEY for a stage", parts[2], strings.Join(Keys(), ", "), PeakVRAMKey)
	case rule.Key == PeakVRAMKey && rule.stage != "":
		return rule, fmt.Errorf("%s is known only for the whole run; leave the stage out", PeakVRAMKey)
	case isRelative:
		return rule, rule.relateTo(old, number)
	case isPercent && !IsRatio(rule.Key):
		return rule, fmt.Errorf("%q has a percentage without a sign; %s", text, forms)
	case isPercent:
		rule.limit = number / 100
	case suffix != "" && rule.Key != PeakVRAMKey:
		return rule, fmt.Errorf("%s is not in bytes; leave %s out", rule.Key, suffix)
	case suffix != "":
		base := map[bool]float64{false: 1000, true: 1024}[suffix[1] == 'i']
		rule.limit = number * math.Pow(base, float64(1+strings.IndexByte("KMGT", suffix[0])))
	case IsRatio(rule.Key) && number > 1:
		return rule, fmt.Errorf("%s runs from 0 to 1; write %g or %g%%", rule.Key, number/100, number)
	default:
		rule.limit = number
	}
	return rule, nil
}

func parseCauseRule(operator, list string) (Rule, error) {
	causes := strings.Fields(strings.ToLower(strings.ReplaceAll(list, ",", " ")))
	rule := Rule{Key: causeKey, text: causeKey + operator + strings.Join(causes, ","), operator: operator, causes: causes}
	if len(causes) == 0 || slices.ContainsFunc(causes, func(cause string) bool { return !slices.Contains(judge.Causes, cause) }) {
		return rule, fmt.Errorf("%q has a name that is no cause; use some of %s", rule.text, strings.Join(judge.Causes, ", "))
	}
	return rule, nil
}

func (rule *Rule) qualified(key string) string { return strings.TrimPrefix(rule.stage+":"+key, ":") }

func (rule *Rule) relateTo(old *Report, percent float64) error {
	if old == nil {
		return fmt.Errorf("%q is relative to an earlier run; add --compare FILE", rule.text)
	}
	if rule.stage == "" && old.coversOtherTime(rule.Key) {
		return fmt.Errorf("in the report of --compare, which is of version %d, %s leaves out start-up and rest; "+
			"make that report again, from its recording if there is one, or give a fixed limit", old.Version, rule.Key)
	}
	before, absent := rule.valueIn(old)
	if absent != "" {
		return fmt.Errorf("the report of --compare has no %s; compare with one that has, or give a fixed limit", rule.qualified(rule.Key))
	}
	rule.before, rule.limit = before, before.number*(1+percent/100)
	return nil
}

// valueIn returns the rule's value in a report, or what completes "KEY is absent".
func (rule *Rule) valueIn(r *Report) (v markedValue, absent string) {
	values, p := r.comparable(), &r.Period
	if rule.stage != "" {
		at := slices.IndexFunc(r.Stages, func(p Period) bool { return p.Name == rule.stage })
		if at < 0 {
			return v, ": the run has no such stage"
		}
		values, p = r.Stages[at].comparable(), &r.Stages[at]
	}
	v, known := values[rule.Key]
	switch {
	case known:
		return v, ""
	case p.Absent[rule.Key] != "":
		return v, ": " + p.Absent[rule.Key]
	case rule.stage == "" && slices.ContainsFunc(r.Stages, func(p Period) bool { _, has := p.comparable()[rule.Key]; return has }):
		return v, " from the whole run; name a stage, as in STAGE:" + rule.Key
	default:
		return v, " from this kind of run"
	}
}

// Check adds the outcome of each rule to the report, and returns those that failed.
func (r *Report) Check(rules []Rule) (failed []Gate) {
	for _, rule := range rules {
		gate := Gate{Rule: rule.text}
		if rule.Key == causeKey {
			gate.Failed, gate.Text = rule.checkCause(r)
		} else {
			gate.Failed, gate.Text = rule.check(r)
		}
		r.Gates = append(r.Gates, gate)
		if gate.Failed {
			failed = append(failed, gate)
		}
	}
	return failed
}

// check fails a value that is absent or partial, because nothing shows that the run kept to the limit.
func (rule *Rule) check(r *Report) (failed bool, why string) {
	key := rule.qualified(rule.Key)
	switch v, absent := rule.valueIn(r); {
	case absent != "":
		return true, key + " is absent" + absent
	case slices.Contains(v.marks, MarkPartial):
		return true, fmt.Sprintf("%s is %.6g, but partial, so it cannot be judged", key, v.number)
	case slices.Contains(rule.before.marks, MarkPartial):
		return true, key + " is partial in the earlier report, so it cannot be judged"
	default:
		value := strings.Join(append([]string{fmt.Sprintf("%.6g", v.number)}, v.marks...), ", ")
		return rule.holds(v.number), fmt.Sprintf("%s is %s, and the limit is %.6g", key, value, rule.limit)
	}
}

func (rule *Rule) checkCause(r *Report) (failed bool, why string) {
	switch {
	case r.Limit == nil || r.Limit.Cause == judge.CauseUnknown:
		return true, "the run has no verdict, so it cannot be judged"
	case slices.Contains(r.Partial, BudgetKey):
		return true, "the cause is " + r.Limit.Cause + ", but of a part of the run, so it cannot be judged"
	default:
		return slices.Contains(rule.causes, r.Limit.Cause) != (rule.operator == "!="), "the cause is " + r.Limit.Cause
	}
}

func (rule *Rule) holds(v float64) bool {
	// The JSON has 12 digits, and a run must not differ from its own.
	if math.Abs(v-rule.limit) <= 1e-9*math.Abs(rule.limit) {
		return strings.HasSuffix(rule.operator, "=")
	}
	return (v > rule.limit) == strings.HasPrefix(rule.operator, ">")
}
