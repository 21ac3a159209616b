//! Says what this machine has of what accel can use, and how to get the rest.

fn main() {
    print!("{}", accel::doctor());
}
