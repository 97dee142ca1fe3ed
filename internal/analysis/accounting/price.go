package accounting

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Prices are money per GPU-hour. The zero value has none.
type Prices struct {
	// other is for the models that have none of the words.
	other  opt.Float
	byWord []wordPrice
}

type wordPrice struct {
	word  string
	price float64
}

// ParsePrices reads 2.5, A100=1,H100=3 or 1,H100=3.
func ParsePrices(list string) (p Prices, err error) {
	for item := range strings.SplitSeq(list, ",") {
		word, amount, hasWord := strings.Cut(item, "=")
		if !hasWord {
			word, amount = "", word
		}
		price, err := strconv.ParseFloat(strings.TrimSpace(amount), 64)
		if err != nil || !(price >= 0 && price < math.MaxInt32) || (hasWord && words(word) == "  ") || (!hasWord && p.Given()) {
			return Prices{}, errors.New("is no price; give the money per GPU-hour without thousands separators, such as 2.50, or by model, " +
				"such as A100=1,H100=3")
		}
		if !hasWord {
			p.other = opt.Some(price)
			continue
		}
		for _, earlier := range p.byWord {
			if words(earlier.word) == words(word) {
				return Prices{}, fmt.Errorf("has two prices for %s; give one", word)
			}
		}
		p.byWord = append(p.byWord, wordPrice{word, price})
	}
	return p, nil
}

// OnePrice is that of all models, or with 0 none.
func OnePrice(price float64) Prices { return Prices{other: opt.Float{Value: price, OK: price > 0}} }

// Given reports whether there is any price.
func (p Prices) Given() bool { return p.other.OK || len(p.byWord) > 0 }

// Of returns a model's price. Of several words that its name has, the first holds.
func (p Prices) Of(model string) opt.Float {
	for _, w := range p.byWord {
		if hasWords(model, w.word) {
			return opt.Some(w.price)
		}
	}
	return p.other
}

var betweenWords = regexp.MustCompile(`[^a-z0-9.]+`)

func words(s string) string {
	return " " + strings.TrimSpace(betweenWords.ReplaceAllString(strings.ToLower(s), " ")) + " "
}

// hasWords tells an A10 from an A100, and an H200 from a GH200.
func hasWords(name, some string) bool { return strings.Contains(words(name), words(some)) }
