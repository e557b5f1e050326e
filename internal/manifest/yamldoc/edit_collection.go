package yamldoc

import (
	"slices"
	"strings"
)

// outline says how a collection's entries become the wanted ones.
type outline struct {
	wants   []*Value        // for each entry; nil to delete it
	renames map[int]string  // by entry
	inserts map[int][]field // by the kept entry that they follow; -1 for the front
}

func (e *editor) editCollection(p place, want *Value) {
	n := p.value
	inner := place{inFlow: n.flow}
	if n.flow {
		inner.flow = e.flowStyle(n, p.flow, e.block.newline)
	}
	o := outline{wants: make([]*Value, len(n.entries)), renames: map[int]string{}, inserts: map[int][]field{}}
	if n.kind == KindMap {
		e.outlineMap(&o, n, want, inner)
	} else {
		e.outlineList(&o, n, want)
	}
	first := slices.IndexFunc(o.wants, func(v *Value) bool { return v != nil })
	braceless := n.flow && n.body == n.entries[0].start
	if first < 0 || braceless && !n.value.Equal(want) {
		e.replace(p, want)
		return
	}
	if first > 0 {
		e.deleteLeading(n, first)
	}
	e.insert(n, inner, first, o.inserts[-1], true)
	for i := first; i < len(n.entries); i++ {
		inner.entry = n.entries[i]
		if o.wants[i] == nil {
			e.deleteLater(n, i)
			continue
		}
		if key, renamed := o.renames[i]; renamed {
			e.splice(inner.key.body, inner.key.end, scalarText(String(key), e.quoteOf(inner.key), n.flow))
		}
		e.edit(inner, o.wants[i])
		e.insert(n, inner, i, o.inserts[i], false)
	}
}

func (e *editor) outlineList(o *outline, n *node, want *Value) {
	position := make(map[origin]int, len(n.entries))
	for i, entry := range n.entries {
		position[e.originOf(entry.value)] = i
	}
	// Items are edited where they stand, unless some have come, gone or moved.
	inPlace := len(want.items) == len(n.entries)
	for i, item := range want.items {
		if was, kept := position[item.origin]; kept && was != i {
			inPlace = false
		}
	}
	if inPlace {
		copy(o.wants, want.items)
		return
	}
	last := -1
	for _, item := range want.items {
		if i, kept := position[item.origin]; kept && i > last {
			o.wants[i], last = item, i
		} else {
			o.inserts[last] = append(o.inserts[last], field{value: item})
		}
	}
}

func (e *editor) outlineMap(o *outline, n *node, want *Value, inner place) {
	wanted := make(map[string]*Value, len(want.fields))
	for _, f := range want.fields {
		wanted[f.key] = f.value
	}
	written := make(map[string]int, len(n.entries))
	for i, entry := range n.entries {
		if !entry.merge {
			written[entry.key.value.text] = i
		}
	}
	inherited := map[string]*Value{}
	for i, entry := range n.entries {
		if entry.merge {
			inner.entry = entry
			o.wants[i] = e.mergeWant(inner, wanted, written)
			for _, source := range mergeSources(o.wants[i]) {
				for _, f := range source.fields {
					if inherited[f.key] == nil {
						inherited[f.key] = f.value
					}
				}
			}
		} else if key := entry.key.value.text; written[key] != i && wanted[key] != nil {
			o.wants[i] = entry.value.value // a duplicate that a later key hides
		}
	}
	var added []field
	for _, f := range want.fields {
		i, isWritten := written[f.key]
		switch {
		case isWritten && e.direction == Back && inherited[f.key].Equal(f.value) && !n.entries[i].value.value.Equal(f.value):
			// An override that is going back to what it overrode.
		case isWritten:
			o.wants[i] = f.value
		case inherited[f.key].Equal(f.value):
		case !e.rename(o, n, f, wanted):
			added = append(added, f)
		}
	}
	last := len(o.wants) - 1
	for last >= 0 && o.wants[last] == nil {
		last--
	}
	o.inserts[last] = added
}

// rename reuses the entry that a field was read from, if its old key has gone.
func (e *editor) rename(o *outline, n *node, f field, wanted map[string]*Value) bool {
	i := slices.IndexFunc(n.entries, func(each entry) bool { return e.originOf(each.key) == f.origin })
	if i < 0 || wanted[n.entries[i].key.value.text] != nil {
		return false
	}
	o.wants[i], o.renames[i] = f.value, f.key
	return true
}

// mergeWant decides what a << entry should supply. A merged key can be
// overridden but not taken away, so it must supply none that is unwanted.
func (e *editor) mergeWant(p place, wanted map[string]*Value, written map[string]int) *Value {
	old := p.value.value
	suits := func(candidate *Value, mayOverride func(field) bool) bool {
		return candidate.Kind() == KindMap && !slices.ContainsFunc(candidate.fields, func(f field) bool {
			return wanted[f.key] == nil || !wanted[f.key].Equal(f.value) && !mayOverride(f)
		})
	}
	if _, original := e.noted(p); suits(original, func(field) bool { return true }) {
		return original
	}
	if p.value.target != nil {
		current := e.anchors[p.value.target.anchor]
		if suits(current, func(f field) bool {
			_, overridden := written[f.key]
			return overridden || !wanted[f.key].Equal(old.Get(f.key))
		}) {
			return current
		}
	}
	reduced := old.Clone()
	for _, source := range mergeSources(reduced) {
		source.fields = slices.DeleteFunc(source.fields, func(f field) bool { return wanted[f.key] == nil })
	}
	return reduced
}

// insert writes new entries before or after entry i.
func (e *editor) insert(n *node, inner place, i int, fields []field, before bool) {
	if len(fields) == 0 {
		return
	}
	beside := n.entries[i]
	column, indent := e.column(n.entries[0].start), e.indentation(beside.start)
	separator, after := inner.flow.separator(indent), beside.value.end
	if !n.flow {
		separator, after = e.block.lineAt(column), e.lineEnd(after)
	}
	texts := make([]string, len(fields))
	for j, f := range fields {
		switch {
		case n.flow && n.kind == KindMap:
			texts[j] = inner.flow.field(f, indent)
		case n.flow:
			texts[j] = inner.flow.render(f.value, indent)
		case n.kind == KindMap:
			texts[j] = e.block.field(f, column)
		default:
			texts[j] = e.block.item(f.value, column)
		}
	}
	if text := strings.Join(texts, separator); before {
		e.splice(beside.start, beside.start, text+separator)
	} else {
		e.splice(after, after, separator+text)
	}
}

// deleteLeading deletes the entries before the first that is kept.
func (e *editor) deleteLeading(n *node, kept int) {
	start, end, next := n.entries[0].start, n.entries[kept-1].value.end, n.entries[kept].start
	switch {
	case n.flow || !strings.Contains(e.text[e.lineEnd(end):next], "#"):
		e.splice(start, next, "")
	case e.opensLine(start):
		e.splice(e.previousLineEnd(start), e.lineEnd(end), "")
	default: // it shares its line with a dash, which must stay
		e.splice(start, e.lineEnd(end), "")
	}
}

func (e *editor) deleteLater(n *node, i int) {
	entry := n.entries[i]
	if n.flow {
		e.splice(n.entries[i-1].value.end, entry.value.end, "")
	} else {
		e.splice(e.previousLineEnd(entry.start), e.lineEnd(entry.value.end), "")
	}
}
