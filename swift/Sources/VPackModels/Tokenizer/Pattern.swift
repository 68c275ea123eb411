/// A tokenizer's regular expression, which vpack has compiled to a few kinds of step.
///
/// Foundation's engine would bring the device's own idea of a letter or a space. Here each class is a table of what
/// Python's engine matches. Steps only lead forward, so the depth of recursion does not depend on the text.
struct Pattern: Decodable {
    private enum Step: Decodable {
        /// Takes as many characters of a class as it may, and gives them back one by one unless it is possessive.
        case run(of: Int, least: Int, most: Int, isPossessive: Bool)
        /// Tries the next step, and failing that the one so far ahead.
        case either(or: Int)
        case skip(steps: Int)
        /// Tests whether the next character, or the one before, is of a class.
        case look(of: Int, isBehind: Bool, isNegated: Bool)
        case lineStart
    }

    private let steps: [Step]
    private let classes: [ScalarSet]

    /// Reports the matches and what lies between them, in order.
    func parts(of text: Bytes, _ found: (Range<Int>, _ isMatch: Bool) -> Void) {
        var (done, start, lastEnd) = (text.startIndex, text.startIndex, -1)
        while start <= text.endIndex {
            if let end = match(text, at: start, step: 0), end > lastEnd {  // no empty match right after another
                if done < start { found(done..<start, false) }
                found(start..<end, true)
                (done, start, lastEnd) = (end, end, end)
            } else {
                start = start < text.endIndex ? text.characterEnd(from: start) : start + 1
            }
        }
        if done < text.endIndex { found(done..<text.endIndex, false) }
    }

    /// Gives the end of the match.
    private func match(_ text: Bytes, at start: Int, step: Int) -> Int? {
        guard step < steps.count else { return start }
        func ahead(_ distance: Int) -> Int { step + min(max(distance, 1), steps.count) }
        func has(_ kind: Int, at index: Int) -> Bool {
            index < text.endIndex && classes.indices.contains(kind) && classes[kind].contains(text.scalar(at: index))
        }

        switch steps[step] {
        case .run(let kind, let least, let most, let isPossessive):
            var (end, count) = (start, 0)
            while count < most, has(kind, at: end) { (end, count) = (text.characterEnd(from: end), count + 1) }
            while count >= least {
                if let found = match(text, at: end, step: step + 1) { return found }
                if isPossessive || count == 0 { break }
                (end, count) = (max(start, text.characterStart(before: end)), count - 1)
            }
            return nil
        case .either(let distance):
            return match(text, at: start, step: step + 1) ?? match(text, at: start, step: ahead(distance))
        case .skip(let distance):
            return match(text, at: start, step: ahead(distance))
        case .look(let kind, let isBehind, let isNegated):
            let isThere =
                isBehind
                ? start > text.startIndex && has(kind, at: text.characterStart(before: start)) : has(kind, at: start)
            return isThere != isNegated ? match(text, at: start, step: step + 1) : nil
        case .lineStart:
            let isThere = start == text.startIndex || (start < text.endIndex && text[start - 1] == UInt8(ascii: "\n"))
            return isThere ? match(text, at: start, step: step + 1) : nil
        }
    }
}
