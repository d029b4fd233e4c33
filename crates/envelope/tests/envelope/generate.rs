//! Random bodies that lie close to the line between an envelope and poison.

use fastrand::Rng;

const TOP_KEYS: &str = r"job job j\u006fb urn trace_id data meta attempts dead_letter dead_lette\u0072
    raw raw_encoding timestamp Job";
const INNER_KEYS: &str = r"id \u0069d queue lang schema_version schema_version created_at reason
    error exception failed_at original_queue attempts ext";
const INTEGERS: &str = "0 1 1 1 1 2 -1 -0 1767225600000 9223372036854775807 -9223372036854775808";
const OTHER_SCALARS: &str = "null null true false 9223372036854775808 -9223372036854775809 1.0 0.10
    1E+2 -2e-7 1e308 1e309 1e-999 123456789012345678901234567890";
const PIECES: &str = r#"a urn:babel:x poison base64 é 茶 📦 \" \\ \/ \b \f \n \r \t \u0000 \u000B
    \u0020 \u00e9 \uFFFF \ud83d\udce6 { ] , :"#;

pub(crate) struct Generator(pub(crate) Rng);

impl Generator {
    /// Strict JSON, often an envelope.
    pub(crate) fn body(&mut self) -> String {
        let object = self.object(TOP_KEYS, 8, |this, key| this.member(key));
        format!("{}{object}{}", self.space(), self.space())
    }

    /// Overwrites, inserts, removes or repeats a few bytes.
    pub(crate) fn damage(&mut self, body: &mut Vec<u8>) {
        for _ in 0..self.0.usize(1..=3) {
            let at = self.0.usize(..body.len().max(1));
            let end = body.len().min(at + self.0.usize(..3));
            let new = match self.0.u8(..4) {
                0 => vec![],
                1 => vec![self.0.u8(..)],
                2 => vec![*self.0.choice(br#"{}[]",:\u0de-. "#).unwrap()],
                _ => body[at..end].repeat(2),
            };
            body.splice(at..end, new);
        }
    }

    fn member(&mut self, key: &str) -> String {
        match key {
            _ if self.0.u8(..12) == 0 => self.value(3),
            "data" => self.object(INNER_KEYS, 4, |this, _| this.value(4)),
            "meta" | "dead_letter" => self.object(INNER_KEYS, 6, |this, key| this.member(key)),
            "attempts" | "schema_version" | "created_at" | "failed_at" => {
                self.word(INTEGERS).into()
            }
            _ => self.string(),
        }
    }

    fn value(&mut self, depth: u8) -> String {
        match self.0.u8(..if depth == 0 { 3 } else { 5 }) {
            0 => self.word(INTEGERS).into(),
            1 => self.word(OTHER_SCALARS).into(),
            2 => self.string(),
            3 => self.object(INNER_KEYS, 3, |this, _| this.value(depth - 1)),
            _ => format!("[{}]", self.list(3, |this| this.value(depth - 1))),
        }
    }

    fn object(
        &mut self,
        keys: &str,
        most: usize,
        value: impl Fn(&mut Self, &str) -> String,
    ) -> String {
        let members = self.list(most, |this| {
            let key = this.word(keys);
            format!(
                "\"{key}\"{}:{}{}",
                this.space(),
                this.space(),
                value(this, key)
            )
        });
        format!("{{{members}}}")
    }

    fn list(&mut self, most: usize, item: impl Fn(&mut Self) -> String) -> String {
        let items: Vec<_> = (0..self.0.usize(..=most))
            .map(|_| format!("{}{}", item(self), self.space()))
            .collect();
        format!("{}{}", self.space(), items.join(","))
    }

    fn string(&mut self) -> String {
        let pieces: String = (0..self.0.usize(..5)).map(|_| self.word(PIECES)).collect();
        format!("\"{pieces}\"")
    }

    fn space(&mut self) -> &'static str {
        [" ", "\n\t", "\r"].get(self.0.usize(..16)).unwrap_or(&"")
    }

    fn word<'a>(&mut self, words: &'a str) -> &'a str {
        self.0
            .choice(words.split_ascii_whitespace().collect::<Vec<_>>())
            .unwrap()
    }
}
