//! The package's build script. It makes the types and routes of the gRPC service from its schema, without `protoc`.

#[cfg(feature = "serve")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=src/serve/urlfrontier.proto");
    let schema = protox::compile(["urlfrontier.proto"], ["src/serve"])?;
    tonic_prost_build::configure().build_client(false).btree_map(".").compile_fds(schema)?;
    Ok(())
}

#[cfg(not(feature = "serve"))]
fn main() {
    println!("cargo::rerun-if-changed=src/serve/build.rs");
}
