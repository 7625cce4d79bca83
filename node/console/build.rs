fn main() {
    // So that a new file is built in too.
    println!("cargo::rerun-if-changed=assets");
}
