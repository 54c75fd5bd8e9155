from normviz.render.lesson.lesson import Lesson

lesson_for = Lesson
