package replay

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strconv"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// decoder decodes the lines of a recording. Nine tenths of a line are the attributes of its points, which are those of the
// line before, and decoding them is most of a replay's time. So the points of gauges and sums are cut out where they are
// spelt as the file exporter spells them, and pdata decodes the rest of the line, and each list of attributes once.
type decoder struct {
	// wanted says which metrics need their points.
	wanted func(name string) bool
	// lent says that a batch is done with when the next is asked for, which can then take over its attributes.
	lent  bool
	lines int
	// latest is the latest time among the points that were cut out of the last line.
	latest pcommon.Timestamp

	attributes map[string]*attributeList
	// cached counts the bytes of the keys of attributes.
	cached int
	// rest is the line without the points. lists holds each metric's, as a part of points.
	rest   []byte
	points []numberPoint
	lists  [][2]int
	// above holds the points of the line before. Most have the attributes of this line's point at the same place.
	above []numberPoint
}

// attributeList is a decoded list. If batches are lent, copies holds those that points have got, of which the current line has used some.
type attributeList struct {
	pcommon.Map
	// json is its text, and what follows that in a point.
	json       string
	copies     []pcommon.Map
	line, used int
}

func (d *decoder) give(list *attributeList, to pcommon.Map) {
	if list.line != d.lines {
		list.line, list.used = d.lines, 0
	}
	switch {
	case list.used < len(list.copies) && list.copies[list.used].Len() == list.Len():
		list.copies[list.used].MoveTo(to)
	case !d.lent:
		list.CopyTo(to)
		return
	default:
		list.CopyTo(to)
	}
	list.copies = slices.Replace(list.copies, list.used, min(list.used+1, len(list.copies)), to)
	list.used++
}

type numberPoint struct {
	// attributes is the text of known, until that is decoded.
	attributes []byte
	known      *attributeList
	start, at  uint64
	flags      uint64
	kind       pmetric.NumberDataPointValueType
	double     float64
	integer    int64
}

const (
	// standIn is the flags of the point that stands in for a list. Its value is the list's number.
	standIn = math.MaxUint32
	// maxCached bounds the remembered attributes, by the length of their JSON.
	maxCached = 2 << 20
)

var (
	errBatch = errors.New("it is not one whole batch of OTLP JSON")
	errDepth = errors.New("its JSON is nested deeper than the limit of 64")
)

func unmarshal(json []byte) (pmetric.Metrics, error) {
	if nestedTooDeep(json) {
		return pmetric.Metrics{}, errDepth
	}
	batch, err := new(pmetric.JSONUnmarshaler).UnmarshalMetrics(json)
	if err != nil {
		return batch, errBatch
	}
	return batch, nil
}

func (d *decoder) decode(line []byte) (pmetric.Metrics, error) {
	if d.lines++; d.attributes == nil || d.cached > maxCached {
		d.attributes, d.cached, d.points = map[string]*attributeList{}, 0, nil
	}
	d.cut(line)
	batch, err := unmarshal(d.rest)
	if err != nil {
		return batch, err
	}
	filled := make([]bool, len(d.lists))
	for _, m := range series.Metrics(batch) {
		points, ok := series.Points(m)
		if !ok || points.Len() != 1 || points.At(0).Flags() != standIn {
			continue
		}
		number := points.At(0).IntValue()
		points.RemoveIf(func(pmetric.NumberDataPoint) bool { return true })
		if number < 0 || number >= int64(len(d.lists)) || filled[number] {
			return batch, errBatch
		}
		filled[number] = true
		err = d.fill(points, d.points[d.lists[number][0]:d.lists[number][1]], d.wanted(m.Name()))
		if err != nil {
			return batch, err
		}
	}
	return batch, nil
}

func (d *decoder) cut(line []byte) {
	d.points, d.above = d.above[:0], d.points
	d.rest, d.lists, d.latest = d.rest[:0], d.lists[:0], 0
	const opening = `{"dataPoints":[`
	for {
		at := bytes.Index(line, []byte(opening))
		if at < 0 {
			d.rest = append(d.rest, line...)
			return
		}
		ofNumbers := bytes.HasSuffix(line[:at], []byte(`"gauge":`)) || bytes.HasSuffix(line[:at], []byte(`"sum":`))
		d.rest, line = append(d.rest, line[:at+len(opening)]...), line[at+len(opening):]
		if !ofNumbers {
			continue
		}
		first := len(d.points)
		after, ok := d.cutList(line)
		if !ok { // Trying each later list too could take a line's length squared.
			d.rest, d.points = append(d.rest, line...), d.points[:first]
			return
		}
		d.rest = append(strconv.AppendInt(append(d.rest, `{"flags":4294967295,"asInt":`...), int64(len(d.lists)), 10), '}')
		d.lists, line = append(d.lists, [2]int{first, len(d.points)}), after
	}
}

// cutList reads points up to the bracket that ends their list.
func (d *decoder) cutList(text cursor) (after []byte, ok bool) {
	for more := true; more; more = text.take(",") {
		var likely *attributeList
		if len(d.points) < len(d.above) {
			likely = d.above[len(d.points)].known
		}
		p, ok := text.point(likely)
		if !ok {
			return nil, false
		}
		d.points, d.latest = append(d.points, p), max(d.latest, pcommon.Timestamp(p.at))
	}
	return text, bytes.HasPrefix(text, []byte("]"))
}

// fill checks the attributes of unwanted points too, since a line can be broken anywhere.
func (d *decoder) fill(points pmetric.NumberDataPointSlice, list []numberPoint, wanted bool) error {
	if wanted {
		points.EnsureCapacity(len(list))
	}
	for i := range list {
		from := &list[i]
		if from.known == nil {
			var err error
			from.known, err = d.attributesOf(from.attributes)
			if err != nil {
				return err
			}
		}
		if !wanted {
			continue
		}
		to := points.AppendEmpty()
		d.give(from.known, to.Attributes())
		to.SetStartTimestamp(pcommon.Timestamp(from.start))
		to.SetTimestamp(pcommon.Timestamp(from.at))
		to.SetFlags(pmetric.DataPointFlags(from.flags))
		switch from.kind {
		case pmetric.NumberDataPointValueTypeInt:
			to.SetIntValue(from.integer)
		case pmetric.NumberDataPointValueTypeDouble:
			to.SetDoubleValue(from.double)
		}
	}
	return nil
}

func (d *decoder) attributesOf(json []byte) (*attributeList, error) {
	if known, ok := d.attributes[string(json)]; ok {
		return known, nil
	}
	batch, err := unmarshal(slices.Concat([]byte(`{"resourceMetrics":[{"resource":{"attributes":[`), json, []byte(`]}}]}`)))
	if err != nil || batch.ResourceMetrics().Len() != 1 {
		return nil, errBatch
	}
	d.cached += len(json)
	attributes := &attributeList{Map: batch.ResourceMetrics().At(0).Resource().Attributes(), json: string(json) + "],"}
	d.attributes[attributes.json[:len(json)]] = attributes
	return attributes, nil
}

// cursor is the text that is still to be read.
type cursor []byte

func (c *cursor) take(text string) bool {
	if len(*c) < len(text) || string((*c)[:len(text)]) != text {
		return false
	}
	*c = (*c)[len(text):]
	return true
}

// number takes the characters of a JSON number.
func (c *cursor) number() string {
	text, end := *c, 0
	for end < len(text) && (text[end]-'0' <= 9 || text[end] == '.' || text[end] == '-' || text[end] == 'e' || text[end] == '+') {
		end++
	}
	*c = text[end:]
	return string(text[:end])
}

// point reads a point, or reports that it is spelt in another way.
func (c *cursor) point(likely *attributeList) (p numberPoint, ok bool) {
	hasAttributes := c.take(`{"attributes":[`)
	switch {
	case hasAttributes && likely != nil && c.take(likely.json):
		p.known = likely
	case hasAttributes:
		// Where a value ends with these characters too, what follows them is no time.
		end := bytes.Index(*c, []byte(`],"`))
		if end < 0 {
			return p, false
		}
		p.attributes, *c = (*c)[:end], (*c)[end+len("],"):]
	case !c.take("{"):
		return p, false
	}
	var startErr, atErr, valueErr, flagsErr error
	if c.take(`"startTimeUnixNano":"`) {
		p.start, startErr = strconv.ParseUint(c.number(), 10, 64)
		if !c.take(`",`) {
			return p, false
		}
	}
	if !c.take(`"timeUnixNano":"`) {
		return p, false
	}
	p.at, atErr = strconv.ParseUint(c.number(), 10, 64)
	ok = true
	switch {
	case c.take(`","asDouble":`):
		p.kind = pmetric.NumberDataPointValueTypeDouble
		p.double, valueErr = strconv.ParseFloat(c.number(), 64)
	case c.take(`","asInt":"`):
		p.kind = pmetric.NumberDataPointValueTypeInt
		p.integer, valueErr = strconv.ParseInt(c.number(), 10, 64)
		fallthrough
	default:
		ok = c.take(`"`)
	}
	if c.take(`,"flags":`) {
		p.flags, flagsErr = strconv.ParseUint(c.number(), 10, 32)
	}
	return p, ok && c.take("}") && startErr == nil && atErr == nil && valueErr == nil && flagsErr == nil
}
