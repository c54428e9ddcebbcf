//! JSON values one after another, each with its line.

use std::io::Read;

use serde_json::value::RawValue;

use crate::lines::too_long;

const CHUNK: usize = 1 << 18;

fn line_ends(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

pub fn read(
    mut text: impl Read,
    longest: usize,
    mut take: impl FnMut(&str, u64) -> Result<(), String>,
) -> Result<(), String> {
    let (mut buffer, mut line) = (Vec::new(), 1);
    loop {
        // A long record doubles the buffer, so that it is scanned only a few times.
        let wanted = CHUNK.max(buffer.len().min(longest - buffer.len() + 1));
        let count = text.by_ref().take(wanted as u64).read_to_end(&mut buffer).map_err(|error| error.to_string())?;
        let (is_all, first_line, mut done) = (count < wanted, line, 0);
        let mut values = serde_json::Deserializer::from_slice(&buffer).into_iter::<&RawValue>();
        loop {
            match values.next() {
                None => line += line_ends(&buffer[std::mem::replace(&mut done, buffer.len())..]),
                // A number at the end of the buffer may go on.
                Some(Ok(value)) if is_all || values.byte_offset() < buffer.len() => {
                    let (record, end) = (value.get(), values.byte_offset());
                    line += line_ends(&buffer[done..end - record.len()]);
                    take(record, line)?;
                    (line, done) = (line + line_ends(record.as_bytes()), end);
                    continue;
                }
                Some(Err(error)) if is_all || !error.is_eof() && error.line() as u64 <= line_ends(&buffer) => {
                    let (said, line) = (error.to_string(), first_line + error.line() as u64 - 1);
                    let cause = said.split(" at line ").next().unwrap_or_default();
                    return Err(format!("it is not valid JSON Lines ({cause} at line {line})"));
                }
                Some(_) => {}
            }
            break;
        }
        buffer.drain(..done);
        if is_all {
            return Ok(());
        } else if buffer.len() > longest {
            return Err(format!("after line {line}: {}", too_long(longest)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_value_comes_whole_with_its_line_wherever_the_buffer_ends() {
        let mut random = fastrand::Rng::with_seed(30);
        for _ in 0..8 {
            let (mut text, mut line, mut expected, mut found) = (String::new(), 1, Vec::new(), Vec::new());
            while text.len() < 3 * CHUNK {
                let long = format!("\"{}\"", "가".repeat(if random.u16(..5000) == 0 { CHUNK } else { 2 }));
                let value = ["-12345.5e10", "{\"a\":\n[true]}", "null", &long][random.usize(..4)];
                let gap = ["\n", "\r\n", " ", "\n\n "][random.usize(..4)];
                expected.push((value.to_owned(), line));
                line += line_ends(value.as_bytes()) + line_ends(gap.as_bytes());
                text.extend([value, gap]);
            }
            let keep = |value: &str, line| {
                found.push((value.to_owned(), line));
                Ok(())
            };
            assert_eq!(read(text.as_bytes(), 4 * CHUNK, keep), Ok(()));
            assert!(found == expected);
            let broken = read(format!("{text}{{a}}\n{text}").as_bytes(), 4 * CHUNK, |_, _| Ok(()));
            assert_eq!(broken, Err(format!("it is not valid JSON Lines (key must be a string at line {line})")));
        }
    }
}
