"""The Textual app. It holds no learning logic.

A key travels from `app` through `key_queue` to a binding in `bindings`, whose action is a method of
a screen in `screens`. The action calls the lab, and the lab's controller then has every screen
update its `widgets`.
"""
