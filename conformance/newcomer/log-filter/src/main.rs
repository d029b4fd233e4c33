//! Prints the URN and data of each line that is an envelope.

use babelqueue_envelope::Envelope;

fn main() -> std::io::Result<()> {
    for line in std::io::stdin().lines() {
        if let Ok(envelope) = Envelope::decode(line?) {
            println!("{} {}", envelope.urn(), envelope.data());
        }
    }
    Ok(())
}
