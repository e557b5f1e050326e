// Package yamldoc changes YAML and JSON files without reformatting them.
//
// Parse gives each document as a tree of plain values, with aliases and merge
// keys resolved. The caller changes those trees, and File.Text works out the
// smallest edits to the original text that make it say the same.
package yamldoc

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// Kind is the type of a Value.
type Kind uint8

// The kinds are those of JSON, which is all that Kubernetes accepts.
const (
	KindNull Kind = iota
	KindString
	KindNumber
	KindBool
	KindMap
	KindList
)

// Value is part of a document. Methods that only read accept a nil Value,
// which stands for an absent one, so that look-ups can be chained.
type Value struct {
	text   string
	fields []field
	items  []*Value
	// spelling, if set, is how to write the value: see Spelt.
	spelling *string
	line     int32
	origin   origin
	kind     Kind
	// plain marks a string that was written without quotes. Kubernetes reads
	// YAML 1.1, where a plain "yes" is not a string, so a copy must stay plain.
	plain bool
}

// origin names a node of the text without keeping it in memory; 0 for none.
type origin int32

type field struct {
	key    string
	value  *Value
	origin origin // the key in the text, which outlives a rename
}

// String returns a new string value.
func String(text string) *Value { return &Value{kind: KindString, text: text} }

// Int returns a new number.
func Int(n int) *Value { return &Value{kind: KindNumber, text: strconv.Itoa(n)} }

// Null returns a new null.
func Null() *Value { return &Value{} }

// Bool returns a new boolean.
func Bool(b bool) *Value { return &Value{kind: KindBool, text: strconv.FormatBool(b)} }

// Map returns a new, empty map.
func Map() *Value { return &Value{kind: KindMap} }

// List returns a new list.
func List(items ...*Value) *Value { return &Value{kind: KindList, items: items} }

// Strings returns a new list of strings.
func Strings(texts ...string) *Value {
	list := List()
	for _, text := range texts {
		list.items = append(list.items, String(text))
	}
	return list
}

// absent is what the methods that only read take a nil Value for.
var absent Value

func (v *Value) orAbsent() *Value { return cmp.Or(v, &absent) }

// Kind returns KindNull for an absent value.
func (v *Value) Kind() Kind { return v.orAbsent().kind }

// Exists reports whether the value is present and not null.
func (v *Value) Exists() bool { return v.Kind() != KindNull }

// Line is where the value, or the key that holds it, stands; 0 if it is new.
func (v *Value) Line() int { return int(v.orAbsent().line) }

// Text returns a scalar as text, and "" for anything else.
func (v *Value) Text() string {
	if !v.Exists() {
		return ""
	}
	return v.text
}

// Int reads a whole number, even one in quotes or written as 30.0.
func (v *Value) Int() (int, bool) {
	text, base := strings.TrimSpace(v.Text()), 10
	if v.Kind() == KindNumber {
		base = 0
	}
	if n, err := strconv.ParseInt(text, base, 32); err == nil {
		return int(n), true
	}
	if f, err := strconv.ParseFloat(text, 64); err == nil && strings.Contains(text, ".") && f == float64(int32(f)) {
		return int(f), true
	}
	return 0, false
}

// IntOr returns fallback unless the value is a whole number.
func (v *Value) IntOr(fallback int) int {
	if n, ok := v.Int(); ok {
		return n
	}
	return fallback
}

// True reports whether the value is one of YAML 1.1's spellings of true.
func (v *Value) True() bool {
	return slices.Contains([]string{"true", "yes", "y", "on"}, strings.ToLower(v.Text()))
}

// False reports whether the value is one of YAML 1.1's spellings of false.
func (v *Value) False() bool {
	return slices.Contains([]string{"false", "no", "n", "off"}, strings.ToLower(v.Text()))
}

// Get follows keys down through maps.
func (v *Value) Get(keys ...string) *Value {
	for _, key := range keys {
		i := v.index(key)
		if i < 0 {
			return nil
		}
		v = v.fields[i].value
	}
	return v
}

func (v *Value) index(key string) int {
	return slices.IndexFunc(v.orAbsent().fields, func(f field) bool { return f.key == key })
}

// Keys returns a map's keys in order.
func (v *Value) Keys() (keys []string) {
	for _, f := range v.orAbsent().fields {
		keys = append(keys, f.key)
	}
	return keys
}

// Items returns a list's items. The slice is the list's own.
func (v *Value) Items() []*Value { return v.orAbsent().items }

// Len is the number of a collection's entries.
func (v *Value) Len() int { return len(v.orAbsent().fields) + len(v.Items()) }

// Set gives a map's key a value, and returns the map.
func (v *Value) Set(key string, value *Value) *Value {
	if i := v.index(key); i >= 0 {
		v.fields[i].value = value
	} else {
		v.fields = append(v.fields, field{key: key, value: value})
	}
	return v
}

// Rename changes a key where it stands.
func (v *Value) Rename(from, to string) {
	if from == to || v.index(from) < 0 {
		return
	}
	v.Delete(to)
	v.fields[v.index(from)].key = to
}

// Delete takes a key out of a map.
func (v *Value) Delete(key string) {
	if i := v.index(key); i >= 0 {
		v.fields = slices.Delete(v.fields, i, i+1)
	}
}

// Splice puts items in place of a list's items from start up to end.
func (v *Value) Splice(start, end int, items ...*Value) {
	v.items = slices.Replace(v.items, start, end, items...)
}

// Append adds items to a list.
func (v *Value) Append(items ...*Value) { v.items = append(v.items, items...) }

// Become gives v the content of other, keeping v's place in the text.
func (v *Value) Become(other *Value) {
	line, origin := v.line, v.origin
	*v = *other.Clone()
	v.line, v.origin = line, origin
}

// Spelt asks for v to be written as spelling, from [File.Spelling], wherever that still means the same.
func (v *Value) Spelt(spelling string) { v.spelling = &spelling }

// Clone returns a deep copy.
func (v *Value) Clone() *Value { return v.cloneWith(func(*Value) *Value { return nil }) }

// cloneWith takes what replace returns, unless that is nil, in place of a copy.
func (v *Value) cloneWith(replace func(*Value) *Value) *Value {
	if v == nil {
		return nil
	}
	if other := replace(v); other != nil {
		return other
	}
	clone := *v
	clone.fields, clone.items = slices.Clone(v.fields), slices.Clone(v.items)
	for i := range clone.fields {
		clone.fields[i].value = clone.fields[i].value.cloneWith(replace)
	}
	for i := range clone.items {
		clone.items[i] = clone.items[i].cloneWith(replace)
	}
	return &clone
}

// Equal reports whether two values mean the same. The order of keys does not count.
func (v *Value) Equal(other *Value) bool {
	if v == nil || other == nil {
		return v == other
	}
	if v.kind != other.kind || v.Text() != other.Text() || v.Len() != other.Len() {
		return false
	}
	for i, f := range v.fields {
		counterpart := other.fields[i].value
		if other.fields[i].key != f.key {
			counterpart = other.Get(f.key)
		}
		if !f.value.Equal(counterpart) {
			return false
		}
	}
	return slices.EqualFunc(v.items, other.items, (*Value).Equal)
}

func (v *Value) isCollection() bool { return v.kind == KindMap || v.kind == KindList }

// MarshalJSON writes compact JSON with the keys in order.
func (v *Value) MarshalJSON() ([]byte, error) {
	return []byte(flowStyle{json: true, compact: true}.render(v, "")), nil
}

// UnmarshalJSON reads JSON, keeping the order of keys.
func (v *Value) UnmarshalJSON(data []byte) error {
	file := newSource("", string(data), 0)
	roots, err := file.parseJSON()
	if err != nil {
		return err
	}
	value, err := file.resolve(roots[0], 0)
	if err != nil {
		return err
	}
	*v = *value
	return nil
}
