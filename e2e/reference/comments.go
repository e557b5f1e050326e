package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"reflect"
	"regexp"
	"strconv"
	"strings"
)

// described is something whose doc comment is written for users. In the manual, its own name takes the place of its Go name.
type described struct {
	goName, name string
	doc          *ast.CommentGroup
}

func list(file string, all []described) (text string, err error) {
	for _, each := range all {
		rest, begins := strings.CutPrefix(strings.Join(strings.Fields(each.doc.Text()), " "), each.goName+" ")
		if !begins {
			return "", fmt.Errorf("%s: give %s a comment that begins with its name", file, each.goName)
		}
		text += item(each.name, " "+inCode(rest))
	}
	if text == "" {
		return "", fmt.Errorf("%s has nothing to list", file)
	}
	return text, nil
}

var codeWords = regexp.MustCompile(`(^|[ (])(--[a-z][a-z-]*[a-z]|/[a-z][a-z/-]*[a-z]|[a-z]+(?:_[a-z]+)+)\b`)

// inCode marks up flags, paths and snake_case names.
func inCode(text string) string { return codeWords.ReplaceAllString(text, "$1`$2`") }

func inspect(file string, visit func(ast.Node)) error {
	parsed, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.ParseComments)
	if err == nil {
		for node := range ast.Preorder(parsed) {
			visit(node)
		}
	}
	return err
}

// constants lists a file's string constants of one type. Untyped ones are chosen by the end of their names instead.
func constants(file, kind, prefix string) (string, error) {
	var all []described
	err := inspect(file, func(node ast.Node) {
		spec, ok := node.(*ast.ValueSpec)
		if !ok || len(spec.Values) != 1 {
			return
		}
		goName := spec.Names[0].Name
		value, notString := strconv.Unquote(types.ExprString(spec.Values[0]))
		if notString == nil && (spec.Type == nil && strings.HasSuffix(goName, kind) || spec.Type != nil && types.ExprString(spec.Type) == kind) {
			all = append(all, described{goName, prefix + value, spec.Doc})
		}
	})
	if err != nil {
		return "", err
	}
	return list(file, all)
}

// fields lists those that a struct has in JSON.
func fields(file, structure string) (string, error) {
	var all []described
	err := inspect(file, func(node ast.Node) {
		if spec, ok := node.(*ast.TypeSpec); ok && spec.Name.Name == structure {
			for _, field := range spec.Type.(*ast.StructType).Fields.List {
				if field.Tag == nil {
					continue
				}
				if name, _, _ := strings.Cut(reflect.StructTag(strings.Trim(field.Tag.Value, "`")).Get("json"), ","); name != "-" {
					all = append(all, described{field.Names[0].Name, name, field.Doc})
				}
			}
		}
	})
	if err != nil {
		return "", err
	}
	return list(file, all)
}
