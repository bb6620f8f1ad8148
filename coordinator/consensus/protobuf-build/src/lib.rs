//! The part of `protobuf-build` that raft-proto's build script calls, on a parser written in Rust.
//!
//! The published crate runs `protoc`, and bundles none for Apple Silicon or musl.

use std::path::{Path, PathBuf};
use std::{env, fs};

use protobuf_codegen_pure::Codegen;

/// How generated code reads an enum. It leaves the default in place of an unknown value, which
/// would turn an unknown Raft message into `MsgHup`: an order to start an election.
const LENIENT_ENUM_READ: &str = "::protobuf::rt::read_proto3_enum_with_unknown_fields_into(";

#[derive(Default)]
pub struct Builder {
    files: Vec<PathBuf>,
    includes: Vec<PathBuf>,
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn search_dir_for_protos(&mut self, dir: &str) -> &mut Self {
        self.files = fs::read_dir(dir)
            .expect("list the proto folder")
            .map(|entry| entry.expect("list the proto folder").path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "proto"))
            .collect();
        self
    }

    pub fn includes<T: ToString>(&mut self, includes: &[T]) -> &mut Self {
        self.includes = includes.iter().map(|dir| dir.to_string().into()).collect();
        self
    }

    /// The parser has Google's files and `rustproto.proto` built in.
    pub fn include_google_protos(&mut self) -> &mut Self {
        self
    }

    pub fn generate(&self) {
        let out = Path::new(&env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR")).join("protos");
        fs::create_dir_all(&out).expect("create the output folder");
        Codegen::new()
            .out_dir(&out)
            .includes(&self.includes)
            .inputs(&self.files)
            .run()
            .expect("generate code");

        let mut modules = String::new();
        for name in self.files.iter().filter_map(|file| file.file_stem()?.to_str()) {
            let path = out.join(format!("{name}.rs"));
            let code = fs::read_to_string(&path).expect("read generated code");
            let code: String = code.lines().map(|line| reject_unknown_enums(line) + "\n").collect();
            fs::write(&path, code).expect("write generated code");
            modules += &format!("pub mod {name};\n");
        }
        fs::write(out.join("mod.rs"), modules).expect("write mod.rs");
    }
}

fn reject_unknown_enums(line: &str) -> String {
    let Some((_, arguments)) = line.split_once(LENIENT_ENUM_READ) else { return line.to_owned() };
    let field = arguments
        .split(", ")
        .find_map(|argument| argument.strip_prefix("&mut "))
        .expect("an enum read names its field");
    format!(
        "if wire_type != ::protobuf::wire_format::WireTypeVarint {{ \
            return Err(::protobuf::rt::unexpected_wire_type(wire_type)); \
        }} {field} = is.read_enum()?;"
    )
}
