// Command generate does what protoc and protoc-gen-go would do for messages.proto, in the present directory.
package main

import (
	"context"
	"errors"
	"log"
	"os"

	"github.com/bufbuild/protocompile"
	gengo "google.golang.org/protobuf/cmd/protoc-gen-go/internal_gengo"
	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/pluginpb"
)

const source, target = "messages.proto", "messages.pb.go"

func main() {
	if err := generate(); err != nil {
		log.Fatal(err)
	}
}

func generate() error {
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(&protocompile.SourceResolver{})}
	compiled, err := compiler.Compile(context.Background(), source)
	if err != nil {
		return err
	}
	plugin, err := protogen.Options{}.New(&pluginpb.CodeGeneratorRequest{
		FileToGenerate: []string{source},
		ProtoFile: []*descriptorpb.FileDescriptorProto{
			protodesc.ToFileDescriptorProto(timestamppb.File_google_protobuf_timestamp_proto),
			protodesc.ToFileDescriptorProto(compiled[0]),
		},
	})
	if err != nil {
		return err
	}
	gengo.GenerateFile(plugin, plugin.FilesByPath[source])
	response := plugin.Response()
	if response.Error != nil {
		return errors.New(response.GetError())
	}
	return os.WriteFile(target, []byte(response.File[0].GetContent()), 0o644)
}
