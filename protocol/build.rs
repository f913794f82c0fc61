//! Generates the feed's types and services from its `.proto` files.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let descriptors = protox::compile(["feed.proto", "recording.proto", "work.proto"], ["proto"])?;
    tonic_prost_build::configure()
        .build_transport(false)
        .bytes(".fissile.feed.v1.Submission")
        .bytes(".fissile.feed.v1.WorkHeader")
        .bytes(".fissile.feed.v1.WorkReply")
        .bytes(".fissile.feed.v1.WorkRequest")
        .compile_fds(descriptors)?;
    Ok(())
}
