// The parts of UIKit that the manual's keyboard uses, declared as Apple documents them. They do nothing.
@_exported import Foundation

@MainActor public protocol UITextInput: AnyObject {}

@MainActor public protocol UITextDocumentProxy: AnyObject {
    var documentContextBeforeInput: String? { get }

    func insertText(_ text: String)
    func deleteBackward()
}

@MainActor open class UIInputViewController {
    open var textDocumentProxy: any UITextDocumentProxy { preconditionFailure("only compiled, never run") }

    open func textDidChange(_ textInput: (any UITextInput)?) {}
    open func didReceiveMemoryWarning() {}
}
