/// One step that cuts a text into words, which no token may span, or that changes each word.
enum PreTokenizer: Decodable {
    /// What becomes of the matches of a `split`.
    enum Behavior: String, Decodable {
        case removed = "Removed"
        case isolated = "Isolated"
        case contiguous = "Contiguous"
        case mergedWithPrevious = "MergedWithPrevious"
        case mergedWithNext = "MergedWithNext"

        func joins(_ isMatch: Bool, toPrevious wasMatch: Bool) -> Bool {
            switch self {
            case .removed, .isolated: false
            case .contiguous: isMatch == wasMatch
            case .mergedWithPrevious: isMatch && !wasMatch
            case .mergedWithNext: wasMatch && !isMatch
            }
        }
    }

    case split(pattern: Pattern, behavior: Behavior, isInverted: Bool)
    /// Puts a text before each word that does not start with it, or only before the first.
    case prefix(text: [UInt8], isOnlyFirst: Bool)
    case normalize(step: Normalizer)

    /// Reports each word, and whether the text starts with it. `isFirst` says that the whole input starts here.
    func split(_ text: Bytes, isFirst: Bool, _ found: (Bytes, _ startsText: Bool) -> Void) {
        switch self {
        case .split(let pattern, let behavior, let isInverted):
            var (start, wasMatch) = (text.startIndex, false)
            func finishWord(at end: Int) {
                if start < end, !(wasMatch && behavior == .removed) {
                    found(text[start..<end], start == text.startIndex)
                }
                start = end
            }
            pattern.parts(of: text) { range, isMatch in
                if !behavior.joins(isMatch != isInverted, toPrevious: wasMatch) { finishWord(at: range.lowerBound) }
                wasMatch = isMatch != isInverted
            }
            finishWord(at: text.endIndex)
        case .prefix(let prefix, let isOnlyFirst):
            found(text.starts(with: prefix) || (isOnlyFirst && !isFirst) ? text : prefix + text, true)
        case .normalize(let step):
            found(step.applied(to: text, isFirst: isFirst), true)
        }
    }
}
