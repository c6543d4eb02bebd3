//! Generates the Rust types with protox, so that a build needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=pennant");
    let files = protox::compile(["pennant/v1/hub.proto"], ["."])?;
    tonic_prost_build::configure()
        .bytes(".")
        .codec_path("crate::codec::Codec")
        .skip_debug([
            ".pennant.v1.EnrolRequest",
            ".pennant.v1.Chunk",
            ".pennant.v1.Answer",
            ".pennant.v1.TunnelFrame",
        ])
        .compile_fds(files)?;
    Ok(())
}
