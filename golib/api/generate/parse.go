package main

import (
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// handleTypes has the C type of each interface's handle. Library has none.
var handleTypes = map[string]string{
	"Store": "db_store_t", "Workload": "db_sandbox_t", "Sandbox": "db_sandbox_t", "Process": "db_process_t", "Checkpoint": "db_checkpoint_t",
}

type reader struct {
	declarations
	specs       map[string]*ast.TypeSpec
	known       map[string]*structType
	resultOrder []string
	err         error
}

func (r *reader) refuse(format string, values ...any) {
	r.err = errors.Join(r.err, fmt.Errorf(format, values...))
}

func parse(directory string) (*declarations, error) {
	r := &reader{specs: map[string]*ast.TypeSpec{}, known: map[string]*structType{}}
	var inOrder []*ast.TypeSpec
	paths, _ := filepath.Glob(filepath.Join(directory, "*.go"))
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		if err != nil {
			return nil, err
		}
		for _, declared := range file.Decls {
			block, _ := declared.(*ast.GenDecl)
			if block != nil && block.Tok == token.TYPE {
				spec := block.Specs[0].(*ast.TypeSpec)
				spec.Doc, r.specs[spec.Name.Name], inOrder = block.Doc, spec, append(inOrder, spec)
			} else if block != nil && block.Tok == token.CONST {
				r.readConstants(block)
			}
		}
	}
	for _, spec := range inOrder {
		if methods, is := spec.Type.(*ast.InterfaceType); is {
			r.readGroup(spec, methods)
		}
	}
	r.orderResult()
	return &r.declarations, r.err
}

// directives gives the words of each //c: line.
func directives(doc *ast.CommentGroup) (lines [][]string) {
	for _, comment := range cmp.Or(doc, &ast.CommentGroup{}).List {
		if rest, is := strings.CutPrefix(comment.Text, "//c:"); is {
			lines = append(lines, strings.Fields(rest))
		}
	}
	return lines
}

// describe gives a comment without the name that it starts with in Go.
func describe(name string, doc *ast.CommentGroup) string {
	text := strings.Join(strings.Fields(doc.Text()), " ")
	if rest, named := strings.CutPrefix(text, name+" "); named {
		rest = strings.TrimPrefix(strings.TrimPrefix(rest, "is "), "are ")
		if text = rest; !strings.HasPrefix(rest, "db_") {
			text = strings.ToUpper(rest[:1]) + rest[1:]
		}
	}
	return text
}

func (r *reader) readConstants(block *ast.GenDecl) {
	var all enum
	for _, spec := range block.Specs {
		spec := spec.(*ast.ValueSpec)
		name, value := spec.Names[0].Name, spec.Values[0]
		if all.doc = describe(name, block.Doc); name == "ResultOrder" {
			r.resultOrder = strings.Fields(strings.Trim(value.(*ast.BasicLit).Value, "`"))
		}
		all.constants = append(all.constants, constant{"DB_" + strings.ToUpper(snake(name)), types.ExprString(value), describe("", spec.Comment)})
	}
	if len(directives(block.Doc)) > 0 {
		r.enums = append(r.enums, all)
	}
}

func (r *reader) typeOf(expression ast.Expr) (t valueType) {
	name := types.ExprString(expression)
	if t, is := builtIn[name]; is {
		t.goName = name
		return t
	}
	switch expression := expression.(type) {
	case *ast.ArrayType:
		if t = r.typeOf(expression.Elt); !t.list && !t.pointer && (t.kind == str || t.kind == handle || t.of != nil && t.cName != "") {
			t.list = true
			return t
		}
	case *ast.StarExpr:
		if t = r.typeOf(expression.X); t.kind == structure && !t.list && (t.cName == "" || t.of.input) {
			t.pointer = true
			return t
		}
	case *ast.Ident:
		if cName, is := handleTypes[name]; is {
			return valueType{kind: handle, goName: "api." + name, cName: cName}
		} else if spec := r.specs[name]; spec != nil {
			if t, is := builtIn[types.ExprString(spec.Type)]; is && t.kind == number {
				t.goName = "api." + name
				return t
			}
			of := r.structOf(spec)
			return valueType{kind: structure, goName: "api." + name, cName: of.cName, of: of}
		}
	}
	r.refuse("%s has no form in C", name)
	return valueType{}
}

// structOf lists a struct after those that it holds.
func (r *reader) structOf(spec *ast.TypeSpec) *structType {
	if known := r.known[spec.Name.Name]; known != nil {
		return known
	}
	s := &structType{name: spec.Name.Name, doc: describe(spec.Name.Name, spec.Doc)}
	r.known[s.name] = s
	for _, words := range directives(spec.Doc) {
		if words[0] == "order" {
			s.order = words[1:]
		} else {
			s.cName, s.input, s.sized = words[0], slices.Contains(words, "input"), slices.Contains(words, "sized")
		}
	}
	if literal, is := spec.Type.(*ast.StructType); is {
		s.fields = r.fieldsOf(literal.Fields)
		r.structs = append(r.structs, s)
	} else if same := r.typeOf(spec.Type).of; same != nil { // a type that differs only in its methods
		r.known[s.name] = same
		return same
	}
	if s.order != nil && len(s.order) != len(s.flat()) {
		r.refuse("the order of %s does not have each of its fields", s.name)
	}
	return s
}

func (r *reader) fieldsOf(list *ast.FieldList) (fields []field) {
	for _, declared := range list.List {
		var tag reflect.StructTag
		if declared.Tag != nil {
			tag = reflect.StructTag(strings.Trim(declared.Tag.Value, "`"))
		}
		if tag.Get("c") == "-" {
			continue // it is Go's alone
		}
		if len(declared.Names) == 0 {
			r.refuse("%s needs a name", types.ExprString(declared.Type))
		}
		for _, name := range declared.Names {
			f := field{valueType: r.typeOf(declared.Type), name: name.Name, doc: describe("", declared.Comment)}
			cName, option, _ := strings.Cut(tag.Get("c"), ",")
			f.c, f.optional = cmp.Or(cName, snake(f.name)+map[kind]string{duration: "_ms", instant: "_ns"}[f.kind]), option == "optional"
			fields = append(fields, f)
		}
	}
	return fields
}

func (r *reader) readGroup(spec *ast.TypeSpec, methods *ast.InterfaceType) {
	g := group{name: spec.Name.Name, doc: strings.Join(strings.Fields(spec.Doc.Text()), " ")}
	for _, method := range methods.Methods.List {
		lines := directives(method.Doc)
		if len(lines) == 0 {
			if embedded, is := method.Type.(*ast.Ident); is && g.name == "Workload" {
				r.readForwarded(r.specs[embedded.Name].Type.(*ast.InterfaceType))
			}
			continue // it is Go's alone
		}
		words, signature := lines[0], method.Type.(*ast.FuncType)
		f := &function{name: method.Names[0].Name, cName: words[0], owner: g.name, manual: slices.Contains(words, "manual")}
		f.doc, f.arguments = describe(f.name, method.Doc), r.fieldsOf(signature.Params)
		for i, argument := range f.arguments {
			f.arguments[i].optional = slices.Contains(words, argument.c+"?")
		}
		if cName, has := handleTypes[g.name]; has {
			name := handleName(cName)
			f.subject = &field{valueType: valueType{kind: handle, cName: cName}, name: name, c: name}
		}
		r.readOutcome(f, signature.Results)
		g.functions = append(g.functions, f)
	}
	if len(g.functions) > 0 {
		r.groups = append(r.groups, g)
	}
}

// readForwarded takes calls that reach a session as Workload's own do, but have no form in C.
func (r *reader) readForwarded(methods *ast.InterfaceType) {
	qualified := func(expression ast.Expr) valueType {
		return valueType{goName: ownName.ReplaceAllString(types.ExprString(expression), "${1}api.$2")}
	}
	for _, method := range methods.Methods.List {
		signature := method.Type.(*ast.FuncType)
		f := &function{name: method.Names[0].Name}
		for _, declared := range signature.Params.List {
			for _, name := range declared.Names {
				f.arguments = append(f.arguments, field{valueType: qualified(declared.Type), name: name.Name})
			}
		}
		f.result.valueType = qualified(signature.Results.List[0].Type.(*ast.StarExpr).X.(*ast.IndexExpr).Index)
		r.forwarded = append(r.forwarded, f)
	}
}

// ownName finds the types of package api inside another.
var ownName = regexp.MustCompile(`(^|[]*])([A-Z])`)

func (r *reader) readOutcome(f *function, results *ast.FieldList) {
	if results == nil {
		f.shape = givesNothing
		return
	}
	first := results.List[0]
	switch called, isCall := strings.CutPrefix(types.ExprString(first.Type), "*call.Call["); {
	case isCall:
		f.shape, f.result.valueType = givesCall, r.typeOf(ast.NewIdent(strings.TrimSuffix(called, "]")))
	case types.ExprString(first.Type) == "error":
		f.shape = givesError
		return
	case len(first.Names) > 0:
		f.shape, f.result = givesValue, r.fieldsOf(&ast.FieldList{List: results.List[:1]})[0]
		return
	default:
		f.shape, f.result.valueType = givesResult, r.typeOf(first.Type)
	}
	if f.result.of == nil || !f.result.of.isResult() {
		r.refuse("%s.%s must give a struct that is marked //c:db_result", f.owner, f.name)
	}
}

// orderResult joins the fields of all results into db_result's.
func (r *reader) orderResult() {
	byName := map[string]field{}
	for name, doc := range map[string]string{ // capi sets these in every result
		"done":        "0: the call goes on, and this is a piece of its output, in `out` or `err`",
		"log_waiting": "in every result: db_log_read has records to give",
	} {
		byName[name] = field{valueType: builtIn["bool"], c: name, doc: doc}
	}
	inC := func(f field) string { return cField(f, false) }
	for _, s := range r.structs {
		for _, f := range s.flat() {
			if earlier, has := byName[f.c]; !s.isResult() {
				break
			} else if has && inC(earlier) != inC(f) {
				r.refuse("%s.%s has another type than db_result's %s", s.name, f.name, f.c)
			} else if !has || earlier.doc == "" {
				byName[f.c] = f
			}
		}
	}
	for _, name := range r.resultOrder {
		if _, has := byName[name]; !has {
			r.refuse("no result has %s any more, but programs are compiled against its place in db_result", name)
		}
		r.resultFields = append(r.resultFields, byName[name])
		delete(byName, name)
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		r.refuse("add %s at the end of ResultOrder", name)
	}
}
